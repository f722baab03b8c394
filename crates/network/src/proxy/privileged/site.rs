//! Two nodes with a pod each, and a stranger, on one switch.

use std::os::fd::AsRawFd;
use std::process::Command;

use evenkeel_netfilter::tunnel::{self, Peer};

use super::*;
use crate::proxy::nodes::Mesh;

pub(super) const NODES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
pub(super) const PODS: [&str; 2] = ["10.128.0.2", "10.128.2.2"];
pub(super) const GATEWAYS: [&str; 2] = ["10.128.0.1", "10.128.2.1"];
pub(super) const STRANGER: &str = "192.0.2.9";

pub(super) struct Machine {
    pub(super) host: File,
    pub(super) pod: File,
    pub(super) wiring: Wiring,
    pub(super) table: Table,
    place: Place,
}

pub(super) struct Site {
    pub(super) nodes: [Machine; 2],
    pub(super) stranger: File,
    _switch: File,
}

pub(super) fn within<T: Send>(namespace: &File, work: impl FnOnce() -> T + Send) -> T {
    in_namespace(namespace.as_fd(), work).unwrap()
}

pub(super) fn shell(namespace: &File, script: &str) -> String {
    let script = format!("PATH=$PATH:/usr/sbin; {script}");
    let output = within(namespace, || Command::new("sh").args(["-ec", &script]).output().unwrap());
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub(super) fn peer(index: usize) -> Peer {
    Peer { address: NODES[index].parse().unwrap(), pods: format!("10.128.{}.0/23", 2 * index).parse().unwrap() }
}

fn namespace() -> File {
    in_new_namespace(this_namespace).unwrap()
}

fn plug(switch: &File, address: &str) -> File {
    let (machine, port) = (namespace(), address.replace('.', "-"));
    let path = format!("/proc/{}/fd/{}", std::process::id(), machine.as_raw_fd());
    shell(
        switch,
        &format!("ip link add p{port} up master switch mtu 1400 type veth peer name eth0 mtu 1400 netns {path}"),
    );
    shell(&machine, &format!("ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up"));
    // Rationed, some refusals would be silent.
    shell(&machine, "echo 0 >/proc/sys/net/ipv4/icmp_ratemask");
    within(&machine, || serve(address));
    machine
}

impl Machine {
    fn start(switch: &File, index: usize) -> Self {
        let (host, pod) = (plug(switch, NODES[index]), namespace());
        let (wiring, table) = within(&host, || {
            let mtu = tunnel::mtu(&mut Links::open().unwrap(), peer(index).address).unwrap();
            pod::attach(&pod, PODS[index].parse().unwrap(), mtu).unwrap();
            (Wiring::open(Ranges::default()).unwrap(), Table::open(Ranges::default()).unwrap())
        });
        within(&pod, || serve(PODS[index]));
        let [own_addresses, other_addresses] = [index, 1 - index].map(|index| [peer(index).address].into());
        let place = Place { name: NODES[index].into(), own_addresses, other_addresses, ..Place::default() };
        let mut machine = Self { host, pod, wiring, table, place };
        machine.apply(&Vec::new());
        machine.join(peer(index), &[peer(1 - index)]);
        machine
    }

    pub(super) fn join(&mut self, own: Peer, peers: &[Peer]) -> Vec<String> {
        self.wiring.want(Some(Mesh { own, peers: peers.into() }));
        self.converge()
    }

    pub(super) fn converge(&mut self) -> Vec<String> {
        within(&self.host, || self.wiring.converge().unwrap())
    }

    pub(super) fn apply(&mut self, updates: &Updates) {
        within(&self.host, || apply(&mut self.table, updates, &self.place));
    }
}

impl Site {
    pub(super) fn new() -> Self {
        let switch = namespace();
        shell(&switch, "ip link add switch up type bridge");
        Self {
            nodes: [0, 1].map(|index| Machine::start(&switch, index)),
            stranger: plug(&switch, STRANGER),
            _switch: switch,
        }
    }

    pub(super) fn apply(&mut self, updates: &Updates) {
        self.nodes.iter_mut().for_each(|node| node.apply(updates));
    }
}

/// What [`serve`] answers.
pub(super) fn seen(server: &str, client: &str) -> Result<String, ErrorKind> {
    Ok(format!("{server} {client}"))
}
