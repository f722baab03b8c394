//! The machines of a sandbox. The first is the sandbox itself. Each further one is a network namespace and a data
//! directory, cabled to a bridge that has a namespace of its own, so that no node's rules see the others' traffic.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::process::{Run, Running, words};
use crate::{platform, registry, relay, sandbox, wait};

const SWITCH: &str = "/run/switch.net";

#[derive(Clone, Debug)]
pub struct Machine {
    /// `nodeN`.
    pub name: String,
    /// 192.0.2.(N+1).
    pub address: String,
    pub data: PathBuf,
    /// The file of its network namespace.
    pub network: String,
}

impl Machine {
    /// `node1`.
    pub fn server() -> Self {
        let (address, data) = (sandbox::ADDRESS.into(), platform::DATA.into());
        Self { name: "node1".into(), address, data, network: "/proc/1/ns/net".into() }
    }

    /// Makes `nodeN`, for a `number` from 2. The sandbox's registry answers on its loopback too.
    pub fn add(number: u8) -> Result<Self> {
        ensure!(sandbox::is_inside(), "machines are made only in a sandbox");
        if !Path::new(SWITCH).exists() {
            make_network(SWITCH)?;
            words(&format!("ip link set nowhere netns {SWITCH}")).succeeds()?;
            ip(SWITCH, "link add lan up type bridge\nlink set nowhere master lan up")?;
        }
        let (name, address) = (format!("node{number}"), format!("192.0.2.{}", u16::from(number) + 1));
        let (network, data) = (format!("/run/{name}.net"), format!("{}-{name}", platform::DATA).into());
        make_network(&network)?;
        ip(
            SWITCH,
            &format!("link add {name} type veth peer name eth0 netns {network}\nlink set {name} master lan up"),
        )?;
        let addresses = format!("address add {address}/24 dev eth0\nroute add default via 192.0.2.1");
        ip(&network, &format!("link set lo up\nlink set eth0 up\n{addresses}"))?;
        let machine = Self { name, address, data, network };
        let listener = machine.on(|| Ok(TcpListener::bind(registry::ADDRESS)?))?;
        relay::start(listener, registry::ADDRESS.parse()?, Duration::ZERO);
        Ok(machine)
    }

    /// A command on its host network, from words that spaces separate.
    pub fn command(&self, line: &str) -> Command {
        inside(&self.network, line)
    }

    /// The installed binary on its host network, with its data directory.
    pub fn evenkeel(&self, arguments: &str) -> Result<Command> {
        let mut command = self.command("");
        command.arg(platform::binary()?).args(arguments.split_whitespace()).arg("--data-dir").arg(&self.data);
        Ok(command)
    }

    /// Runs `work` on its host network. Sockets, threads and processes that it makes stay there.
    pub fn on<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let entered = || {
            setns(File::open(&self.network)?, CloneFlags::CLONE_NEWNET)?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(entered).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Silently drops all that it sends and is sent.
    pub fn cut(&self) -> Result<()> {
        ip(SWITCH, &format!("link set {} nomaster", self.cable()))
    }

    fn cable(&self) -> &str {
        if self.name == "node1" { "nowhere" } else { &self.name }
    }

    /// Takes its address away, and gives it another of the same network.
    pub fn renumber(&mut self, address: &str) -> Result<()> {
        let old = std::mem::replace(&mut self.address, address.into());
        ip(
            &self.network,
            &format!(
                "address delete {old}/24 dev eth0\naddress add {address}/24 dev eth0\nroute replace default via 192.0.2.1"
            ),
        )
    }

    /// Silently drops only a worker's traffic with port 6443, its pods' too.
    pub fn cut_from_api(&self) -> Result<()> {
        let rules = "table inet cut {
            chain in { type filter hook prerouting priority -300; tcp sport 6443 drop; }
            chain out { type filter hook postrouting priority 300; tcp dport 6443 drop; }
        }\n";
        self.command("nft -f -").input(rules)?.succeeds().map(drop)
    }

    /// Undoes either cut.
    pub fn reconnect(&self) -> Result<()> {
        self.command("nft -f -").input("table inet cut\ndelete table inet cut\n")?.succeeds()?;
        ip(SWITCH, &format!("link set {} master lan", self.cable()))
    }

    /// The id of its `control`, `machine` or `edge` process.
    pub fn process(&self, name: &str) -> Result<u32> {
        // What follows the processes may wait for an API that a test has stopped.
        let status = Running::start(&mut self.evenkeel("status")?)?.prints(&format!("\n{name} "))?;
        let row = status.lines().find(|row| row.split_whitespace().next() == Some(name));
        // A signal to 0 would go to the test itself.
        row.and_then(|row| row.split_whitespace().nth(2)?.parse().ok().filter(|id| *id > 1))
            .with_context(|| format!("no {name} in:\n{status}"))
    }

    /// `kill -9` for one of those. Returns once the supervisor has started another, which may not be ready yet.
    pub fn kill(&self, name: &str) -> Result<()> {
        let old = self.process(name)?;
        kill(Pid::from_raw(old.cast_signed()), Signal::SIGKILL)?;
        wait::until(&format!("a new {name} process on {}", self.name), || {
            ensure!(self.process(name)? != old, "it is still {old}");
            Ok(())
        })
    }

    /// Waits until `evenkeel status` finds every process ready.
    pub fn await_ready(&self) -> Result<()> {
        wait::until(&format!("the processes of {}", self.name), || self.evenkeel("status")?.succeeds().map(drop))
    }
}

fn make_network(file: &str) -> Result<()> {
    File::create_new(file).with_context(|| format!("can't make {file}"))?;
    words(&format!("unshare --net={file} true")).succeeds().map(drop)
}

/// Not `ip netns exec`, which would hide the cgroups behind a new `/sys`.
fn inside(network: &str, line: &str) -> Command {
    words(&format!("nsenter --net={network} {line}"))
}

fn ip(network: &str, commands: &str) -> Result<()> {
    inside(network, "ip -batch -").input(&format!("{commands}\n"))?.succeeds().map(drop)
}
