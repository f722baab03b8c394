//! A running `evenkeel up`, and the way to its API.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::process::{Running, words};
use crate::{http, sandbox, wait};

/// The default data directory. In a sandbox, `/var/lib` is private and starts empty.
pub const DATA: &str = "/var/lib/evenkeel";

/// A variable that names the binary to test, where that isn't the one that was built with the tests.
pub const BUILT: &str = "E2E_BINARY";

/// The binary that the calling test program is to test.
pub fn under_test() -> Result<PathBuf> {
    let beside = std::env::current_exe()?.parent().context("no folder")?.with_file_name("evenkeel");
    Ok(std::env::var_os(BUILT).map_or(beside, PathBuf::from))
}

/// Copies the binary into the sandbox, where any user can run it and a build can't replace it.
pub fn install(built: &Path) -> Result<()> {
    ensure!(built.is_file(), "{} isn't built; `cargo xtask test` builds it", built.display());
    std::fs::copy(built, binary()?)?;
    Ok(())
}

/// The same without a copy, where the file system allows. A debug binary is large, and all tests then share its pages.
/// It may be replaced, but not written to.
pub fn link(built: &Path) -> Result<()> {
    std::fs::hard_link(built, binary()?).or_else(|_| install(built))
}

/// Where [`install`] puts the binary.
pub fn binary() -> Result<PathBuf> {
    sandbox::scratch("evenkeel")
}

/// The installed binary, with arguments that spaces separate.
pub fn evenkeel(arguments: &str) -> Result<Command> {
    let mut command = Command::new(binary()?);
    command.args(arguments.split_whitespace());
    Ok(command)
}

pub struct Platform {
    pub supervisor: Running,
    pub kubeconfig: PathBuf,
}

impl Platform {
    /// Runs `evenkeel up` with these flags on the default data directory.
    pub fn up(flags: &str) -> Result<Self> {
        Self::start(&mut evenkeel(&format!("up {flags}"))?, Path::new(DATA))
    }

    /// SIGTERM for the supervisor, which leaves the containers running.
    pub fn stop(&mut self) -> Result<()> {
        self.supervisor.stop()
    }

    /// Runs `up` again on the default data directory, once the last one has ended, and waits until it is ready.
    pub fn resume(&mut self, flags: &str) -> Result<()> {
        if self.kubeconfig.exists() {
            std::fs::remove_file(&self.kubeconfig)?;
        }
        *self = Self::up(flags)?;
        Ok(())
    }

    /// Runs a command that ends in `up` on `data`. Returns once there is a kubeconfig, which for a new data directory
    /// means that the API is ready.
    pub fn start(command: &mut Command, data: &Path) -> Result<Self> {
        let mut supervisor = Running::server("evenkeel", command)?;
        let kubeconfig = data.join("kubeconfig");
        wait::every(Duration::from_millis(2), "the kubeconfig", || {
            ensure!(kubeconfig.exists() || supervisor.has_ended()?, "{} is missing", kubeconfig.display());
            Ok(())
        })?;
        ensure!(!supervisor.has_ended()?, "`evenkeel up` ended:\n{}", supervisor.stdout()?);
        Ok(Self { supervisor, kubeconfig })
    }
}

/// Plain HTTP to an API server as a kubeconfig's user, through `kubectl proxy`, for where a process a request is too
/// slow.
pub struct Api {
    _proxy: Running,
    pub address: SocketAddr,
}

impl Api {
    pub fn open(kubeconfig: &Path) -> Result<Self> {
        Self::open_with(kubeconfig, "")
    }

    /// With more of kubectl's flags, such as another `--server`.
    pub fn open_with(kubeconfig: &Path, flags: &str) -> Result<Self> {
        let mut proxy =
            Running::start(words(&format!("kubectl proxy --port 0 {flags}")).env("KUBECONFIG", kubeconfig))?;
        let greeting = proxy.prints("\n")?;
        let address = greeting.split_whitespace().last().unwrap_or_default();
        Ok(Self { address: address.parse().with_context(|| format!("kubectl proxy: {greeting}"))?, _proxy: proxy })
    }

    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value> {
        let body = body.map(Value::to_string).unwrap_or_default();
        Ok(serde_json::from_reader(http::send(TcpStream::connect(self.address)?, method, path, &body)?)?)
    }

    /// The changes to a collection from now on.
    pub fn watch(&self, path: &str) -> Result<Watch> {
        let version = version_of(&self.call("GET", path, None)?)?;
        let events = open_watch(self.address, path, &version)?;
        Ok(Watch { address: self.address, path: path.to_owned(), version, events })
    }
}

/// A server may end a watch at any time, as upstream does when a burst outruns its reader. This one then resumes.
pub struct Watch {
    address: SocketAddr,
    path: String,
    version: String,
    events: BufReader<TcpStream>,
}

impl Watch {
    pub fn next_event(&mut self) -> Result<Value> {
        let mut line = String::new();
        for _ in 0..10 {
            if self.events.read_line(&mut line)? > 0 {
                let event: Value = serde_json::from_str(&line)?;
                ensure!(event["type"] != "ERROR", "the watch of {} failed: {line}", self.path);
                self.version = version_of(&event["object"])?;
                return Ok(event);
            }
            self.events = open_watch(self.address, &self.path, &self.version)?;
        }
        bail!("the watch of {} keeps ending without an event", self.path)
    }
}

fn open_watch(address: SocketAddr, path: &str, version: &str) -> Result<BufReader<TcpStream>> {
    http::send(TcpStream::connect(address)?, "GET", &format!("{path}?watch=true&resourceVersion={version}"), "")
}

fn version_of(object: &Value) -> Result<String> {
    Ok(object["metadata"]["resourceVersion"].as_str().context("an object without a version")?.to_owned())
}
