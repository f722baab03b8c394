//! Asking the host's name servers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hickory_proto::op::{Header, Message, MessageType, Query, ResponseCode};
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};
use parking_lot::Mutex;
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::Config;
use super::transport::{MAX_DATAGRAM, Transport, read_framed, write_framed};

/// With three servers this stays within the five seconds that clients usually wait.
const PATIENCE: Duration = Duration::from_millis(1500);
const MAX_SERVERS: usize = 3;
const REREAD_AFTER: Duration = Duration::from_secs(2);

/// The servers of a `resolv.conf`, the one that last answered first.
pub(super) struct Servers {
    file: PathBuf,
    own: Ipv4Addr,
    port: u16,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    read: Option<Instant>,
    listed: Vec<IpAddr>,
    favourite: Option<IpAddr>,
}

impl Servers {
    pub(super) fn listed_in(config: &Config) -> Self {
        Self { file: config.resolv_conf.clone(), own: config.ranges.dns, port: 53, state: Mutex::default() }
    }

    #[cfg(test)]
    pub(super) fn on_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// The first useful answer, as its server encoded it but with the query's id.
    pub(super) async fn ask(&self, query: &Message, transport: Transport) -> Option<Vec<u8>> {
        let mut outgoing = query.clone();
        // A random id and a new socket for each query make an answer hard to forge.
        outgoing.metadata.id = Message::query().id;
        if let Some(edns) = &mut outgoing.edns {
            edns.set_max_payload(edns.max_payload().min(MAX_DATAGRAM));
        }
        let (bytes, mut best) = (outgoing.to_vec().ok()?, None);
        for server in self.current() {
            let exchange = exchange(SocketAddr::new(server, self.port), transport, &outgoing, &bytes);
            let Ok(Ok((code, mut answer))) = timeout(PATIENCE, exchange).await else { continue };
            *answer.first_chunk_mut()? = query.id.to_be_bytes();
            best = Some(answer);
            if !matches!(code, ResponseCode::ServFail | ResponseCode::Refused) {
                self.state.lock().favourite = Some(server);
                break;
            }
        }
        best
    }

    fn current(&self) -> Vec<IpAddr> {
        let mut state = self.state.lock();
        if state.read.is_none_or(|read| read.elapsed() > REREAD_AFTER) {
            match std::fs::read_to_string(&self.file) {
                Ok(text) => state.listed = name_servers(&text, self.own),
                Err(error) => tracing::warn!("cannot read {}: {error}", self.file.display()),
            }
            state.read = Some(Instant::now());
        }
        let mut servers = state.listed.clone();
        servers.sort_by_key(|server| Some(*server) != state.favourite);
        servers
    }
}

/// Leaves out this server itself, which the host may list in order to resolve Services.
fn name_servers(resolv_conf: &str, own: Ipv4Addr) -> Vec<IpAddr> {
    let server = |line: &str| match line.split(['#', ';']).next()?.split_whitespace().collect::<Vec<_>>()[..] {
        ["nameserver", address, ..] => address.parse::<IpAddr>().ok(),
        _ => None,
    };
    resolv_conf.lines().filter_map(server).filter(|server| *server != own).take(MAX_SERVERS).collect()
}

async fn exchange(
    server: SocketAddr,
    transport: Transport,
    query: &Message,
    bytes: &[u8],
) -> io::Result<(ResponseCode, Vec<u8>)> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_framed(&mut stream, bytes).await?;
        let answer = read_framed(&mut stream, u16::MAX).await?;
        return Ok((verdict(query, &answer).ok_or(io::ErrorKind::InvalidData)?, answer));
    }
    let any = if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(bytes).await?;
    loop {
        let mut answer = Vec::with_capacity(MAX_DATAGRAM.into());
        socket.recv_buf(&mut answer).await?;
        if let Some(code) = verdict(query, &answer) {
            return Ok((code, answer));
        }
    }
}

/// The response code, if `answer` answers `query`. Its records aren't parsed, so types that we don't know pass through.
fn verdict(query: &Message, answer: &[u8]) -> Option<ResponseCode> {
    let mut decoder = BinDecoder::new(answer);
    let header = Header::read(&mut decoder).ok()?;
    let same_question = match header.counts.queries {
        // Servers may leave the question out of a refusal.
        0 => !matches!(header.response_code, ResponseCode::NoError | ResponseCode::NXDomain),
        _ => Query::read(&mut decoder).ok().as_ref() == query.queries.first(),
    };
    (header.id == query.id && header.message_type == MessageType::Response && same_question)
        .then_some(header.response_code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolv_conf_is_read_without_this_server() {
        let text = "# nameserver 192.0.2.9\nsearch a\nnameserver 172.30.0.10\n nameserver\t192.0.2.1# x\n\
            nameserver nonsense\nnameserver ::1\nnameserver 192.0.2.2\nnameserver 192.0.2.3";
        assert_eq!(format!("{:?}", name_servers(text, [172, 30, 0, 10].into())), "[192.0.2.1, ::1, 192.0.2.2]");
    }
}
