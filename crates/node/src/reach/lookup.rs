//! Resolving a name as a pod's own programs would.

use std::fs::File;
use std::io::Read;
use std::net::Ipv4Addr;
use std::path::Path;

use evenkeel_evidence::examination::{DIAL_PATIENCE, Failure};
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use socket2::Type;
use tokio::net::UdpSocket;
use tokio::time::timeout;

use super::Network;
use crate::layout::PodFolders;

/// A container can write to its `hosts` and its `resolv.conf`.
const FILE_BYTES: u64 = 32 << 10;
const MOST_DOMAINS: usize = 32;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Resolver {
    hosts: String,
    server: Option<Ipv4Addr>,
    search: Vec<String>,
}

impl Resolver {
    pub(crate) fn asking(server: Ipv4Addr) -> Self {
        Self { server: Some(server), ..Self::default() }
    }

    pub(crate) fn of_pod(folders: &PodFolders) -> Self {
        Self::parse(read(&folders.hosts()), &read(&folders.resolv_conf()))
    }

    fn parse(hosts: String, settings: &str) -> Self {
        let values =
            |key| settings.lines().filter_map(move |line| line.strip_prefix(key)).flat_map(str::split_whitespace);
        let search = values("search").take(MOST_DOMAINS).map(String::from).collect();
        Self { hosts, server: values("nameserver").find_map(|it| it.parse().ok()), search }
    }

    fn listed(&self, host: &str) -> Option<Ipv4Addr> {
        let entry = |line: &str| {
            let mut words = line.split('#').next()?.split_whitespace();
            words.next()?.parse().ok().filter(|_| words.any(|name| name == host))
        };
        host.parse().ok().or_else(|| self.hosts.lines().find_map(entry))
    }

    pub(crate) async fn resolve(&self, network: &Network, host: &str) -> Result<Ipv4Addr, Failure> {
        if let Some(address) = self.listed(host) {
            return Ok(address);
        }
        let server = self.server.ok_or_else(|| Failure::Other("the pod has no name server".into()))?;
        let socket = UdpSocket::from_std(network.socket(Type::DGRAM).await?.into())?;
        socket.connect((server, 53)).await?;
        let completed = self.search.iter().filter(|_| !host.ends_with('.')).map(|domain| format!("{host}.{domain}"));
        let asking = async {
            for name in completed.chain([host.to_owned()]) {
                if let Some(address) = ask(&socket, &name).await? {
                    return Ok(address);
                }
            }
            Err(Failure::NoSuchName)
        };
        timeout(DIAL_PATIENCE, asking).await.unwrap_or(Err(Failure::NoAnswer))
    }
}

async fn ask(socket: &UdpSocket, name: &str) -> Result<Option<Ipv4Addr>, Failure> {
    let Ok(name) = Name::from_ascii(format!("{}.", name.trim_end_matches('.'))) else { return Ok(None) };
    let mut query = Message::query();
    (query.metadata.id, query.metadata.recursion_desired) = (fastrand::u16(..), true);
    query.add_query(Query::query(name, RecordType::A));
    socket.send(&query.to_vec().map_err(|error| Failure::Other(error.to_string()))?).await?;
    let mut bytes = [0; 512];
    let answer = loop {
        let length = socket.recv(&mut bytes).await?;
        if let Some(answer) = Message::from_vec(&bytes[..length]).ok().filter(|it| it.metadata.id == query.metadata.id)
        {
            break answer;
        }
    };
    let address =
        answer.answers.iter().find_map(|record| if let RData::A(a) = &record.data { Some(a.0) } else { None });
    match answer.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain => Ok(address),
        code => Err(Failure::Other(format!("the name server answered: {code}"))),
    }
}

fn read(path: &Path) -> String {
    let mut text = String::new();
    let _ = File::open(path).and_then(|file| file.take(FILE_BYTES).read_to_string(&mut text));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_files_are_followed() {
        let settings = "# nameserver 1.1.1.1\nnameserver ::1\nnameserver 172.30.0.10\nsearch a.svc svc\n";
        let resolver = Resolver::parse("::1 db\n10.0.0.7 cache db # old\n".into(), settings);
        assert_eq!(
            (resolver.server, &resolver.search[..]),
            ("172.30.0.10".parse().ok(), &["a.svc".into(), "svc".into()][..])
        );
        for (host, expected) in [("db", "10.0.0.7"), ("10.1.2.3", "10.1.2.3"), ("old", ""), ("web", "")] {
            assert_eq!(resolver.listed(host), expected.parse().ok(), "{host}");
        }
    }
}
