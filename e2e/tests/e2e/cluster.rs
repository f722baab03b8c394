//! A test's sandbox and cluster, and the clients that drive it.

use std::cell::Cell;
use std::fs;
use std::io::Write;
use std::process::Command;
use std::sync::RwLock;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::platform::{self, Platform};
use evenkeel_e2e::process::{self, Run, words};
use evenkeel_e2e::worker::Worker;
use evenkeel_e2e::{registry, sandbox, upstream, wait};
use serde_json::{Value, json};

pub(crate) const APP: &str = "127.0.0.1:5000/app:1";
pub(crate) const SHELL: &str = "127.0.0.1:5000/shell:1";

/// The end of a container's script: stays until it is told to stop.
pub(crate) const STAY: &str = "exec app";

/// Runs the calling test in a sandbox, by running this program again in there. A failure shows the servers' logs.
pub(crate) fn isolated(test: impl FnOnce() -> Result<()>) -> Result<()> {
    if is_against_upstream() {
        // Written past the harness, which hides what a test that passes prints.
        let name = std::thread::current().name().map(String::from).unwrap_or_default();
        return Ok(writeln!(std::io::stderr(), "left out, as Evenkeel's own: {name}")?);
    }
    sandboxed(test)
}

pub(crate) fn is_against_upstream() -> bool {
    std::env::var_os(upstream::WANTED).is_some()
}

/// Each sandbox shares this, unless its test has asked to be [`alone`].
static CORES: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

/// For a test that keeps two cores busy by itself: its sandbox runs while no other does.
pub(crate) fn alone() {
    IS_ALONE.set(true);
}

fn sandboxed(test: impl FnOnce() -> Result<()>) -> Result<()> {
    let this = std::env::current_exe()?;
    if sandbox::is_inside() {
        platform::link(&platform::under_test()?)?;
        let _logs = LogsOnPanic;
        return test().inspect_err(|_| print_logs());
    }
    registry::build_images()?;
    let thread = std::thread::current();
    let name = thread.name().context("a test's thread has the test's name")?;
    let _cores = if IS_ALONE.get() { (Some(CORES.write()), None) } else { (None, Some(CORES.read())) };
    let output = sandbox::command(this)
        .args(["--exact", name, "--nocapture", "--include-ignored"])
        .env("RUST_BACKTRACE", "0")
        .output()?;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    print!("{stderr}");
    ensure!(output.status.success(), "the test failed in its sandbox");
    ensure!(stdout.contains(" 1 passed;"), "the sandbox ran no test named {name}:\n{stdout}");
    Ok(())
}

fn print_logs() {
    eprintln!("{}", process::logs().unwrap_or_else(|error| error.to_string()));
}

struct LogsOnPanic;

impl Drop for LogsOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            print_logs();
        }
    }
}

/// Runs the calling test in a sandbox with a registry and a new cluster: upstream's, for `cargo xtask upstream`.
pub(crate) fn with_cluster(test: impl FnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    if !is_against_upstream() {
        return with_evenkeel(test);
    }
    sandboxed(|| {
        let (_registry, (kubeconfig, mut servers)) = (registry::start()?, upstream::start()?);
        let mut cluster = Cluster { platform: Platform { supervisor: servers.remove(0), kubeconfig } };
        cluster.await_field("serviceaccount/default", ".metadata.name", "default")?;
        cluster.await_field("node/node1", ".spec.taints", "")?;
        test(&mut cluster).inspect_err(|_| cluster.describe())
    })
}

/// The same, for a test of what upstream doesn't have, or does otherwise.
pub(crate) fn with_evenkeel(test: impl FnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    isolated(|| {
        let _registry = registry::start()?;
        let mut cluster = Cluster::up()?;
        test(&mut cluster).inspect_err(|_| cluster.describe())
    })
}

/// The same with `count` ready nodes in all: the server's `node1`, and workers from `node2` on.
pub(crate) fn with_nodes(count: u8, test: impl FnOnce(&mut Cluster, &mut Vec<Worker>) -> Result<()>) -> Result<()> {
    with_nodes_and_flags(count, "", test)
}

/// The same, with `flags` for `up`.
pub(crate) fn with_nodes_and_flags(
    count: u8,
    flags: &str,
    test: impl FnOnce(&mut Cluster, &mut Vec<Worker>) -> Result<()>,
) -> Result<()> {
    isolated(|| {
        let _registry = registry::start()?;
        let mut cluster = Cluster { platform: Platform::up(flags)? };
        let mut workers = (2..=count).map(Worker::add).collect::<Result<_>>()?;
        cluster.await_field("nodes", ".items[*].spec.taints", "")?;
        test(&mut cluster, &mut workers).inspect_err(|_| cluster.describe())
    })
}

pub(crate) struct Cluster {
    pub(crate) platform: Platform,
}

impl Cluster {
    /// Starts the platform on the default data directory, and waits until it takes pods.
    pub(crate) fn up() -> Result<Self> {
        let cluster = Self { platform: Platform::up("")? };
        cluster.await_field("serviceaccount/default", ".metadata.name", "default")?;
        Ok(cluster)
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = words(line);
        command.env("KUBECONFIG", &self.platform.kubeconfig);
        command
    }

    /// The output of a command, such as `oc get pods`, that must succeed.
    pub(crate) fn run(&self, line: &str) -> Result<String> {
        self.command(line).succeeds()
    }

    /// The error output of a command that must fail.
    pub(crate) fn refused(&self, line: &str) -> Result<String> {
        self.command(line).fails()
    }

    pub(crate) fn apply(&self, manifest: impl ToString) -> Result<String> {
        self.command("oc apply -f -").input(&manifest.to_string())?.succeeds()
    }

    /// Applies a pod, and waits until it is ready.
    pub(crate) fn start(&self, pod: &Value) -> Result<()> {
        self.apply(pod)?;
        self.await_ready(pod["metadata"]["name"].as_str().context("a pod without a name")?, "True")
    }

    /// Makes a Deployment of the test server, with a Service of the same name on port 80. Returns its `IP:PORT`.
    pub(crate) fn serve(&self, name: &str, replicas: u32) -> Result<String> {
        let probe = "--readiness --open-tcp=8080";
        let create =
            format!("oc create deployment {name} --image={SHELL} --replicas={replicas} --dry-run=client -o json");
        let set_probe = format!("oc set probe --local -f - {probe} -o json");
        self.apply(self.command(&set_probe).input(&self.run(&create)?)?.succeeds()?)?;
        self.run(&format!("oc expose deployment {name} --port=80 --target-port=8080"))?;
        self.run(&format!("oc rollout status deployment/{name}"))?;
        let address = format!("{}:80", self.field(&format!("service/{name}"), ".spec.clusterIP")?);
        wait::until("the Service to answer", || evenkeel_e2e::http::get(&address))?;
        Ok(address)
    }

    /// A script for a pod's shell.
    pub(crate) fn shell(&self, pod: &str, script: &str) -> Command {
        let mut command = self.command(&format!("oc exec {pod} -- sh -c"));
        command.arg(script);
        command
    }

    /// What a JSONPath picks from `oc get OBJECTS`.
    pub(crate) fn field(&self, objects: &str, path: &str) -> Result<String> {
        self.command(&format!("oc get {objects}")).arg(format!("--output=jsonpath={{{path}}}")).succeeds()
    }

    pub(crate) fn await_field(&self, objects: &str, path: &str, expected: &str) -> Result<()> {
        wait::until(&format!("{path} of {objects} to be {expected:?}"), || {
            let found = self.field(objects, path)?;
            ensure!(found == expected, "it is {found:?}");
            Ok(())
        })
    }

    pub(crate) fn await_ready(&self, pod: &str, status: &str) -> Result<()> {
        self.await_field(&format!("pod/{pod}"), r#".status.conditions[?(@.type=="Ready")].status"#, status)
    }

    /// Repeats a command until its output holds each of `parts`.
    pub(crate) fn await_output(&self, line: &str, parts: &[&str]) -> Result<()> {
        wait::until(&format!("the output of `{line}`"), || holds(&self.run(line)?, parts))
    }

    /// Waits until `oc get OBJECTS` finds none.
    pub(crate) fn await_none(&self, objects: &str) -> Result<()> {
        wait::until(&format!("{objects} to go"), || {
            same(self.run(&format!("oc get {objects} --ignore-not-found -o name"))?, "")
        })
    }

    fn describe(&self) {
        for line in ["oc get pods -A -o wide --request-timeout=10s", "oc get events -A --request-timeout=10s"] {
            eprintln!("--- {line}\n{}", self.run(line).unwrap_or_else(|error| error.to_string()));
        }
    }
}

/// A pod with the label `app=NAME`, whose one container runs `script`. `container` sets more of that one's fields.
pub(crate) fn pod(name: &str, script: &str, container: Value) -> Value {
    let mut fields = json!({"name": "main", "image": SHELL, "command": ["sh", "-c", script]});
    for (key, value) in container.as_object().into_iter().flatten() {
        fields[key] = value.clone();
    }
    let metadata = json!({"name": name, "labels": {"app": name}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [fields]}})
}

/// The pod, with more fields in its spec.
pub(crate) fn with_spec(mut pod: Value, fields: Value) -> Value {
    for (key, value) in fields.as_object().into_iter().flatten() {
        pod["spec"][key] = value.clone();
    }
    pod
}

/// A further container for a pod, which runs `script`.
pub(crate) fn container(name: &str, script: &str, fields: Value) -> Value {
    let mut container = pod(name, script, fields)["spec"]["containers"][0].take();
    container["name"] = json!(name);
    container
}

/// Writes a file in the scratch folder, and returns its path.
pub(crate) fn file(name: &str, content: &str) -> Result<String> {
    let path = sandbox::scratch(name)?;
    fs::write(&path, content)?;
    Ok(path.display().to_string())
}

/// An assertion that a wait can try again.
#[track_caller]
pub(crate) fn holds(text: &str, parts: &[&str]) -> Result<()> {
    let place = std::panic::Location::caller();
    for part in parts {
        ensure!(text.contains(part), "{place}: {part:?} isn't in:\n{text}");
    }
    Ok(())
}

/// An assertion that a wait can try again.
#[track_caller]
pub(crate) fn same<A: PartialEq<B> + std::fmt::Debug, B: std::fmt::Debug>(found: A, expected: B) -> Result<()> {
    let place = std::panic::Location::caller();
    ensure!(found == expected, "{place}: expected {expected:#?}, found {found:#?}");
    Ok(())
}
