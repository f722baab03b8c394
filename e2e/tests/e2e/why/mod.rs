//! `evenkeel why` on faults that are injected into real clusters, and the platform's own health.

mod answers;
mod extensions;
mod health;
mod nodes;
mod paths;
mod pods;
mod pulls;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::{backend, wait};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SHELL, holds, same};

/// A fault in a namespace of its own.
struct Fault {
    namespace: &'static str,
    objects: Vec<Value>,
    subject: &'static str,
    /// The first cause's code, a space, and the start of its object.
    root: &'static str,
    says: &'static [&'static str],
    is_mended_by_its_fix: bool,
}

fn fault(namespace: &'static str, subject: &'static str, root: &'static str, objects: impl Into<Vec<Value>>) -> Fault {
    Fault { namespace, objects: objects.into(), subject, root, says: &[], is_mended_by_its_fix: false }
}

impl Fault {
    fn saying(self, says: &'static [&'static str]) -> Self {
        Self { says, ..self }
    }

    fn mended(self) -> Self {
        Self { is_mended_by_its_fix: true, ..self }
    }
}

impl Cluster {
    fn asking(&self, arguments: &str) -> Result<Command> {
        let mut command = evenkeel(&format!("why {arguments}"))?;
        command.env("KUBECONFIG", &self.platform.kubeconfig);
        Ok(command)
    }

    fn why(&self, arguments: &str) -> Result<Value> {
        report(&mut self.asking(arguments)?)
    }

    /// Waits for the right cause to come first, and returns it.
    pub(crate) fn blames(&self, arguments: &str, root: &str, says: &[&str]) -> Result<Value> {
        wait::until(&format!("`why {arguments}` to find {root}"), || first(&self.why(arguments)?, root, says))
    }

    pub(crate) fn await_healthy(&self, arguments: &str) -> Result<()> {
        wait::until(&format!("`why {arguments}` to find all well"), || {
            let report = self.why(arguments)?;
            ensure!(report["healthy"] == true && !report["chain"].to_string().contains("waiting"), "{report:#}");
            Ok(())
        })
    }

    pub(crate) fn paste(&self, cause: &Value) -> Result<()> {
        self.command("bash -eo pipefail -c").arg(cause["fix"].as_str().context("no fix")?).succeeds().map(drop)
    }

    fn apply_in(&self, namespace: &str, objects: &[Value]) -> Result<()> {
        let items = [&[object("v1/Namespace", namespace, json!({}))], objects].concat();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        self.command(&format!("oc apply -n {namespace} -f -")).input(&list)?.succeeds().map(drop)
    }

    /// Injects them all at once. Each must be the first cause of its subject and of its namespace, and fit a screen.
    fn diagnoses(&self, faults: &[Fault]) -> Result<()> {
        faults.iter().try_for_each(|it| self.apply_in(it.namespace, &it.objects))?;
        let question = |it: &Fault| format!("{} -n {}", it.subject, it.namespace);
        for it in faults {
            let cause = self.blames(&question(it), it.root, it.says)?;
            if !it.subject.contains("://") && !it.subject.contains("--from") {
                self.blames(&format!("-n {}", it.namespace), it.root, &[])?;
            }
            let screen = self.asking(&question(it))?.outcome()?.stdout;
            eprintln!("{screen}");
            ensure!(screen.lines().count() <= 24, "more than a screen:\n{screen}");
            if it.is_mended_by_its_fix {
                self.paste(&cause)?;
            }
        }
        faults.iter().filter(|it| it.is_mended_by_its_fix).try_for_each(|it| self.await_healthy(&question(it)))
    }
}

/// The JSON of a `why`, which must agree with its exit code.
fn report(command: &mut Command) -> Result<Value> {
    let outcome = command.args(["-o", "json"]).outcome()?;
    let report: Value = serde_json::from_str(&outcome.stdout).with_context(|| outcome.stderr.clone())?;
    let expected = if report["healthy"] == true { 0 } else { 1 + i32::from(report["causes"][0].is_null()) };
    same(outcome.status.code(), Some(expected))?;
    Ok(report)
}

fn first(report: &Value, root: &str, says: &[&str]) -> Result<Value> {
    let (cause, text) = (&report["causes"][0], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    ensure!(format!("{} {}", text(&cause["code"]), text(&cause["object"])).starts_with(root), "{report:#}");
    ensure!(cause["evidence"][0].is_string() && text(&cause["fix"]).lines().count() > 1, "{cause:#}");
    holds(&cause.to_string(), says)?;
    Ok(cause.clone())
}

/// `kind` is as in `apps/v1/Deployment`.
pub(crate) fn object(kind: &str, name: &str, fields: Value) -> Value {
    let (version, kind) = kind.rsplit_once('/').unwrap_or_default();
    merged(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}), fields)
}

pub(crate) fn merged(base: Value, more: Value) -> Value {
    match (base, more) {
        (Value::Object(mut base), Value::Object(more)) => {
            for (key, value) in more {
                let value = merged(base.remove(&key).unwrap_or_default(), value);
                base.extend((!value.is_null()).then_some((key, value)));
            }
            base.into()
        }
        (_, more) => more,
    }
}

/// A Deployment of one pod that serves on port 8080, with more fields in its container and in its pod's spec.
fn app(name: &str, container: Value, spec: Value) -> Value {
    let container = merged(json!({"name": "app", "image": SHELL}), container);
    let spec = merged(json!({"containers": [container], "terminationGracePeriodSeconds": 1}), spec);
    merged(backend::deployment(name, 1), json!({"spec": {"template": {"spec": spec}}}))
}

fn web(container: Value) -> Value {
    app("web", container, json!({}))
}

fn placed(spec: Value) -> Value {
    app("web", json!({}), spec)
}

fn running(script: &str) -> Value {
    json!({"command": ["sh", "-c", script]})
}

/// The Service `web`, with more fields in its spec.
fn service(spec: Value) -> Value {
    merged(backend::service("web", "web"), json!({"spec": spec}))
}

fn route(spec: Value) -> Value {
    object(
        "route.openshift.io/v1/Route",
        "web",
        json!({"spec": merged(json!({"to": {"kind": "Service", "name": "web"}}), spec)}),
    )
}
