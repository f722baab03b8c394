//! Looking at what only a node can see: sockets, files, rules and paths.
//!
//! A client POSTs a list of [`Look`]s to the API server. That checks the client's right to each, and turns them into
//! [`Task`]s for the nodes concerned. A node answers with a [`Sight`] for each task, and the client gets a list of
//! [`Seen`] for each look, in their order.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/evenkeel/examinations";
pub const NODE_PATH: &str = "/examination";
pub const MOST_LOOKS: usize = 4096;
/// For one connection, or one name.
pub const DIAL_PATIENCE: Duration = Duration::from_millis(700);
/// For a node's whole answer.
pub const NODE_PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Look {
    pub namespace: String,
    pub name: String,
    pub at: At,
}

/// What to look at, which also says what kind of object the look names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum At {
    PodSockets,
    PodFile {
        container: String,
        path: String,
    },
    /// The [`Machine`] that a pod runs on.
    PodNode,
    FromPod {
        host: String,
        port: u16,
    },
    ServicePort(u16),
    RouteVisit {
        secure: bool,
        path: String,
    },
    Node,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Sockets {
        uid: String,
    },
    File {
        uid: String,
        container: String,
        path: String,
    },
    Dial {
        uid: String,
        host: String,
        port: u16,
    },
    /// `name` is to be resolved, and each of `dial` tried.
    Service {
        name: String,
        address: SocketAddrV4,
        dial: Vec<SocketAddrV4>,
    },
    Visit {
        router: SocketAddrV4,
        host: String,
        secure: bool,
        path: String,
    },
    Machine,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// Empty if the client may not know the node's name.
    pub node: String,
    pub sight: Sight,
    /// For a Service: the node's rules are known not to follow its endpoints.
    #[serde(default)]
    pub is_stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Sight {
    Sockets(Sockets),
    File(File),
    Dial(Dial),
    Service(Service),
    Visit(Visit),
    Machine(Machine),
    /// There is nothing to look at, as for a pod that has just ended.
    Nothing,
    /// The client lacks a right, which this completes "you may not …" with.
    Forbidden(String),
    /// The node should have answered, and didn't.
    Unanswered(String),
}

/// Of one pod's network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sockets {
    pub listeners: Vec<Listener>,
    /// The first and the last of its source ports.
    pub port_range: (u16, u16),
    /// The destination that holds the most of those. Only a pod with connections has this and the next.
    pub busiest: Option<Destination>,
    /// Where connections are waiting for an answer that is overdue.
    pub unanswered: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub address: IpAddr,
    pub port: u16,
    pub is_udp: bool,
    /// It has this many connections that it hasn't accepted, and takes no more.
    pub full_with: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub address: SocketAddr,
    pub ports: u32,
    /// Of those, the ones that rest after their connection was closed.
    pub closed: u32,
}

/// A path or, if that doesn't exist, the nearest folder above it that does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub owner: u32,
    pub group: u32,
    /// With the file's type, as `stat` gives it.
    pub mode: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dial {
    pub address: Result<Ipv4Addr, Failure>,
    /// `None` without an address.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    /// The revision of the EndpointSlices that the node had programmed before it read its rules.
    pub revision: u64,
    /// Where the kernel sends the Service's address. `None` if the node has no proxy.
    pub programmed: Option<Vec<SocketAddrV4>>,
    /// The rest is as a pod sees it, and empty while the node's checker is down.
    pub resolved: Option<Result<Ipv4Addr, Failure>>,
    pub dialled: Vec<(SocketAddrV4, Option<Failure>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Visit {
    /// `None` if no answer came in time, or if there was a `failure`.
    pub status: Option<u16>,
    /// The code of an error that the router answered by itself.
    pub router_error: Option<String>,
    /// When the certificate that was shown ends, in seconds of Unix time.
    pub expiry: Option<i64>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// As a pod sees them. Empty while the node's checker is down.
    pub paths: Vec<Path>,
    /// How many connections the kernel tracks, and how many it can.
    pub tracked: Option<(u64, u64)>,
    /// Other programs' nftables chains that drop or reject anything.
    pub dropping_chains: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub to: Goal,
    pub address: SocketAddrV4,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Goal {
    Api,
    ApiService,
    Dns,
    Router,
    /// The pods of this node.
    Peer(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Failure {
    Refused,
    NoRoute,
    NoAnswer,
    NoSourcePort,
    NoSuchName,
    Tls(String),
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Refused => "connection refused",
            Self::NoRoute => "no route to host",
            Self::NoAnswer => "no answer",
            Self::NoSourcePort => "cannot assign requested address",
            Self::NoSuchName => "no such host",
            Self::Tls(why) | Self::Other(why) => why,
        })
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{AddrNotAvailable, ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut};
        match error.kind() {
            ConnectionRefused => Self::Refused,
            HostUnreachable | NetworkUnreachable => Self::NoRoute,
            TimedOut => Self::NoAnswer,
            AddrNotAvailable => Self::NoSourcePort,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api => out.write_str("the API server's own address"),
            Self::ApiService => out.write_str("the API's Service (kubernetes.default)"),
            Self::Dns => out.write_str("the cluster's DNS"),
            Self::Router => out.write_str("the router"),
            Self::Peer(node) => write!(out, "the pods of {node}"),
        }
    }
}
