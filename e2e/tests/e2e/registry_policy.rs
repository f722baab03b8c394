//! Which registries the cluster uses, and what a failed pull says.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use anyhow::Result;
use evenkeel_e2e::load::Load;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{registry, sandbox, wait};
use serde_json::{Value, json};

use crate::cluster::{APP, Cluster, SHELL, file, holds, same, with_evenkeel, with_nodes};

impl Cluster {
    /// Replaces the `spec` of the image configuration.
    pub(crate) fn image_settings(&self, spec: &Value) -> Result<()> {
        let patch = json!([{"op": "replace", "path": "/spec", "value": spec}]).to_string();
        self.command("oc patch images.config.openshift.io/cluster --type=json -p").arg(patch).succeeds().map(drop)
    }

    pub(crate) fn mirror_set(&self, kind: &str, spec: Value) -> Result<()> {
        let mut set = json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": "mirrors"}});
        set["spec"] = spec;
        self.apply(set).map(drop)
    }

    /// Waits until the node of `machine` has a policy with this text in it.
    fn await_policy(machine: &Machine, text: &str) -> Result<()> {
        wait::until("the policy", || {
            holds(&fs::read_to_string(machine.data.join("node/registry-policy.json"))?, &[text])
        })
    }

    /// Why a new pod can't pull its image.
    fn pull_failure(&self, name: &str, flags: &str) -> Result<String> {
        self.run(&format!("oc run {name} {flags}"))?;
        self.await_output(&format!("oc get pod {name}"), &["ImagePull"])?;
        self.field(&format!("pod/{name}"), ".status.containerStatuses[0].state.waiting.message")
    }
}

/// Line 2a of the incidents.
#[test]
fn blocking_every_registry_stops_only_new_pods() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        cluster.enter_namespace("shop")?;
        let (address, gate) = (cluster.serve("web", 2)?, TcpListener::bind("0.0.0.0:5999")?);
        let steps = format!("FROM {SHELL}\nRUN echo before; nc {} 5999; echo after", sandbox::ADDRESS);
        cluster.build_config("beside", json!({"source": {"dockerfile": steps}, "strategy": {"dockerStrategy": {}}}))?;
        let mut build = Running::start(&mut cluster.command("oc start-build beside --follow --wait"))?;
        build.prints("\nbefore")?;
        let (load, pods) = (Load::start(&Machine::server(), &address, "/", 50)?, "pods -l app=web");
        let before = cluster.field(pods, "..containerID")?;

        cluster.image_settings(&json!({"registrySources": {"allowedRegistries": ["nothing.example"]}}))?;
        for machine in [&Machine::server(), &workers[0].machine] {
            Cluster::await_policy(machine, "nothing.example")?;
            let place = json!({"spec": {"nodeName": machine.name}});
            let why = cluster.pull_failure(&machine.name, &format!("--image={SHELL} --overrides={place}"))?;
            holds(&why, &["allowedRegistries in images.config.openshift.io/cluster"])?;
        }
        drop(gate.accept()?);
        holds(&build.finish()?.stdout, &["\nafter", "Push successful"])?;

        cluster.image_settings(&json!({"registrySources": {"blockedRegistries": ["*.example", registry::ADDRESS]}}))?;
        cluster.platform.stop()?;
        cluster.platform.resume("")?;
        cluster.run("oc config set-context --current --namespace=shop")?;
        Cluster::await_policy(&workers[0].machine, "*.example")?;
        let why = cluster.pull_failure("cached", &format!("--image={SHELL} --image-pull-policy=Never"))?;
        holds(&why, &[r#"blocked by the entry "127.0.0.1:5000" of blockedRegistries"#])?;
        same((load.finish()?.failed(), cluster.field(pods, "..containerID")?), (0, before))?;
        same(cluster.field("nodes", ".items[*].spec['unschedulable','taints']")?, "")?;
        // A pod keeps the image that it has run.
        let _ = cluster.shell("deployment/web", "kill 1").outcome()?;
        cluster.await_output("oc get pods -l app=web", &["1/1     Running   1 ("])
    })
}

/// A registry on loopback that answers every request alike.
fn answering(status: &'static str, body: String) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(1000) {
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    Ok(address)
}

#[test]
fn a_failed_pull_has_a_line_for_each_place_and_the_settings_mend_it() -> Result<()> {
    with_evenkeel(|cluster| {
        let (secure, plain) = (format!("{}:5443", sandbox::ADDRESS), format!("{}:5080", sandbox::ADDRESS));
        let (key, certificate) = (file("tls.key", "")?, file("tls.crt", "")?);
        let names = format!(
            "-subj /CN=registry -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{}",
            sandbox::ADDRESS
        );
        words(&format!("openssl req -x509 -newkey rsa:2048 -nodes -keyout {key} -out {certificate} {names}"))
            .succeeds()?;
        let _secure =
            registry::start_with(&secure, json!({"http": {"tls": {"certificate": certificate, "key": key}}}))?;
        let _plain = registry::start_with(&plain, json!({"http": {}}))?;
        let entry = json!({"digest": format!("sha256:{:064}", 0), "size": 1, "platform": {"os": "linux", "architecture": "vax"}});
        let foreign = answering("200 OK", json!({"schemaVersion": 2, "manifests": [entry]}).to_string())?;
        let limited = answering("429 Slow\r\nRetry-After: 600", String::new())?;
        let origin = answering("401 No\r\nWWW-Authenticate: Basic", String::new())?;
        let mirrors = ["127.0.0.1:5000/absent", &limited, &secure, &foreign];
        cluster
            .mirror_set("ImageTagMirrorSet", json!({"imageTagMirrors": [{"source": origin, "mirrors": mirrors}]}))?;
        cluster.run(&format!(
            "oc create secret docker-registry old --docker-server={origin} --docker-username=a --docker-password=b"
        ))?;
        Cluster::await_policy(&Machine::server(), &origin)?;
        let with_secret = json!({"spec": {"imagePullSecrets": [{"name": "old"}]}});
        let why = cluster.pull_failure("lost", &format!("--image={origin}/app:1 --overrides={with_secret}"))?;
        let lines = Vec::from_iter(why.lines().skip(1));
        let expected = [
            ["mirror 127.0.0.1:5000/absent/app:1", "no such image: 127.0.0.1:5000/absent/app:1; check the name"],
            [&limited, "rate limit is reached"],
            [&secure, "is not trusted"],
            [&foreign, "wrong architecture"],
            [&origin, r#"refused the credentials of the Secret "old", or has no such repository"#],
        ];
        same(lines.len(), expected.len())?;
        lines.iter().zip(expected).try_for_each(|(line, parts)| holds(line, &parts))?;

        let name = secure.replace(':', "..");
        cluster.run(&format!("oc create configmap trusted -n openshift-config --from-file={name}={certificate}"))?;
        let sources = json!({"insecureRegistries": [plain], "containerRuntimeSearchRegistries": [foreign, plain]});
        cluster.image_settings(&json!({"additionalTrustedCA": {"name": "trusted"}, "registrySources": sources}))?;
        Cluster::await_policy(&Machine::server(), &plain)?;
        for (name, image) in
            [("mirrored", &*format!("{origin}/app:1")), ("searched", APP.trim_start_matches("127.0.0.1:5000/"))]
        {
            cluster.run(&format!("oc run {name} --image={image}"))?;
            cluster.await_ready(name, "True")?;
        }
        holds(&cluster.field("pod/searched", "..imageID")?, &[&plain])
    })
}
