//! DNS over UDP and TCP.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use evenkeel_door::{Goes, Room};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::resolver::{MAX_FORWARDS, Resolver};

pub(super) const MAX_DATAGRAM: u16 = 4096;
/// More than can be forwarded at once, which leaves room for the cluster's own names.
const MAX_QUERIES: usize = 4 * MAX_FORWARDS;
const MAX_CONNECTIONS: usize = 256;
const IDLE: Duration = Duration::from_secs(10);
/// After a failure such as running out of descriptors, which an immediate retry would only repeat.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Udp,
    Tcp,
}

/// Lets its tasks finish when it is dropped, since another process may be taking over.
#[derive(Default)]
struct Tasks {
    running: JoinSet<Option<()>>,
    is_dropped: Arc<AtomicBool>,
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.is_dropped.store(true, Relaxed);
        self.running.detach_all();
    }
}

/// Once the future is dropped, the queries that have come are still answered, and one more on each connection.
pub(super) async fn serve(
    resolver: Arc<Resolver>,
    udp: std::net::UdpSocket,
    tcp: std::net::TcpListener,
) -> io::Result<Infallible> {
    udp.set_nonblocking(true).and(tcp.set_nonblocking(true))?;
    let (udp, tcp) = (UdpSocket::from_std(udp)?, TcpListener::from_std(tcp)?);
    Ok(tokio::join!(serve_udp(&resolver, Arc::new(udp)), serve_tcp(&resolver, tcp)).0)
}

async fn serve_udp(resolver: &Arc<Resolver>, socket: Arc<UdpSocket>) -> Infallible {
    let (mut tasks, mut buffer) = (Tasks::default(), vec![0; MAX_DATAGRAM.into()]);
    loop {
        make_room(&mut tasks.running, MAX_QUERIES).await;
        match socket.recv_from(&mut buffer).await {
            Ok((length, client)) if resolver.serves(client.ip()) => {
                let (resolver, socket, query) = (resolver.clone(), socket.clone(), buffer[..length].to_vec());
                tasks.running.spawn(async move {
                    socket
                        .send_to(&resolver.answer(&query, client.ip(), Transport::Udp).await?, client)
                        .await
                        .ok()
                        .map(drop)
                });
            }
            Ok(_) => {}
            Err(error) => pause(error).await,
        }
    }
}

async fn serve_tcp(resolver: &Arc<Resolver>, listener: TcpListener) -> Infallible {
    let (mut tasks, room) = (Tasks::default(), Room::new(MAX_CONNECTIONS, Goes::Oldest));
    loop {
        let (stream, client, place) = evenkeel_door::admit(&listener, &room, 1).await;
        while tasks.running.try_join_next().is_some() {}
        if resolver.serves(client.ip()) {
            let (talk, held) =
                (converse(resolver.clone(), stream, client.ip(), tasks.is_dropped.clone()), place.clone());
            place.served_by(tasks.running.spawn(async move { (talk.await, held).0 }));
        }
    }
}

/// Ends when the client leaves, stalls or sends nonsense.
async fn converse(
    resolver: Arc<Resolver>,
    mut stream: TcpStream,
    client: IpAddr,
    is_last: Arc<AtomicBool>,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    loop {
        let query = timeout(IDLE, read_framed(&mut stream, MAX_DATAGRAM)).await.ok()?.ok()?;
        let answer = resolver.answer(&query, client, Transport::Tcp).await?;
        timeout(IDLE, write_framed(&mut stream, &answer)).await.ok()?.ok()?;
        if is_last.load(Relaxed) {
            return None;
        }
    }
}

async fn make_room<T: 'static>(tasks: &mut JoinSet<T>, limit: usize) {
    while tasks.try_join_next().is_some() {}
    if tasks.len() >= limit {
        tasks.join_next().await;
    }
}

async fn pause(error: io::Error) {
    tracing::warn!("cannot take a DNS query: {error}");
    sleep(PAUSE).await;
}

pub(super) async fn read_framed(stream: &mut TcpStream, most: u16) -> io::Result<Vec<u8>> {
    let length = Some(stream.read_u16().await?).filter(|length| *length <= most);
    let mut message = vec![0; length.ok_or(io::ErrorKind::InvalidData)?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub(super) async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
