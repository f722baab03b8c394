//! The service catalog, with the template service broker and with a broker on somebody else's library.

mod faults;
mod life;
mod protocol;
mod templates;

use std::net::TcpStream;
use std::path::PathBuf;

use anyhow::Result;
use evenkeel_e2e::platform::Platform;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::sandbox::{self, ADDRESS};
use evenkeel_e2e::{http, wait};
use serde_json::{Value, json};

use crate::cluster::{Cluster, holds, isolated, same};
use crate::people::Person;
use crate::why::{merged, object};

/// Runs the calling test with a cluster that has no node.
fn with_catalog(test: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    isolated(|| test(&Cluster { platform: Platform::up("--only api,controllers,catalog")? }))
}

fn of_catalog(kind: &str, name: &str, spec: Value) -> Value {
    object(&format!("servicecatalog.k8s.io/v1beta1/{kind}"), name, json!({"spec": spec}))
}

fn instance(name: &str, class: &str, more: Value) -> Value {
    of_catalog("ServiceInstance", name, merged(json!({"clusterServiceClassExternalName": class}), more))
}

fn binding(name: &str, instance: &str, more: Value) -> Value {
    of_catalog("ServiceBinding", name, merged(json!({"instanceRef": {"name": instance}}), more))
}

fn small(more: Value) -> Value {
    merged(json!({"clusterServicePlanExternalName": "small"}), more)
}

impl Person {
    fn apply(&self, manifest: &Value) -> Result<String> {
        self.command("oc apply -f -").input(&manifest.to_string())?.succeeds()
    }
}

impl Cluster {
    /// `ada` makes the project `shop`, where the administrator then works too.
    fn open_shop(&self) -> Result<Person> {
        let ada = self.person("ada", "")?;
        ada.run("oc new-project shop")?;
        self.run("oc project shop")?;
        Ok(ada)
    }

    /// Waits for the word in the column STATUS, and for a message with these parts.
    fn await_state(&self, object: &str, state: &str, says: &[&str]) -> Result<()> {
        wait::until(&format!("{object} to be {state}"), || {
            let all: Value = serde_json::from_str(&self.run(&format!("oc get {object} -o json"))?)?;
            let (status, generation) = (&all["status"], &all["metadata"]["generation"]);
            holds(&status.to_string(), &[&[&*format!(r#""lastConditionState":"{state}""#)], says].concat())?;
            if state == "Ready" { same(&status["reconciledGeneration"], generation) } else { Ok(()) }
        })
    }

    fn register(&self, name: &str, url: &str) -> Result<()> {
        self.run(&format!(
            "oc create secret generic {name} -n default --from-literal=username=catalog --from-literal=password=hush"
        ))?;
        let authentication = json!({"basic": {"secretRef": {"namespace": "default", "name": name}}});
        self.apply(of_catalog("ClusterServiceBroker", name, json!({"url": url, "authInfo": authentication}))).map(drop)
    }

    fn id_of(&self, object: &str) -> Result<String> {
        self.field(object, ".spec.externalID")
    }
}

/// `scripts/broker.py`.
struct Broker {
    _server: Running,
    switches: PathBuf,
}

impl Broker {
    const PORT: u16 = 8700;

    fn url() -> String {
        format!("http://{ADDRESS}:{}", Self::PORT)
    }

    fn start() -> Result<Self> {
        let switches = sandbox::scratch("switches")?;
        std::fs::create_dir_all(&switches)?;
        let mut command = words("python3");
        command.arg(evenkeel_e2e::root().join("e2e/scripts/broker.py")).args([ADDRESS, &Self::PORT.to_string()]);
        let _server = Running::server("broker", command.arg(&switches))?;
        wait::until("the broker", || Ok(TcpStream::connect((ADDRESS, Self::PORT))?))?;
        Ok(Self { _server, switches })
    }

    fn set(&self, switch: &str, is_on: bool) -> Result<()> {
        let file = self.switches.join(switch);
        Ok(if is_on { std::fs::write(file, "") } else { std::fs::remove_file(file) }?)
    }

    fn state(&self) -> Result<Value> {
        Ok(serde_json::from_reader(http::send(TcpStream::connect((ADDRESS, Self::PORT))?, "GET", "/state", "")?)?)
    }

    fn held(&self) -> Result<Value> {
        Ok(self.state()?["held"].take())
    }

    /// Those whose paths end so.
    fn calls(&self, end: &str) -> Result<Vec<Value>> {
        let all: Vec<Value> = serde_json::from_value(self.state()?["calls"].take())?;
        Ok(all.into_iter().filter(|it| it["path"].as_str().is_some_and(|path| path.ends_with(end))).collect())
    }

    /// As `PUT ada, DELETE ada`.
    fn story(&self, id: &str) -> Result<String> {
        let told = self.calls(id)?.into_iter().map(|it| format!("{} {}", it["method"], it["user"]).replace('"', ""));
        Ok(Vec::from_iter(told).join(", "))
    }
}
