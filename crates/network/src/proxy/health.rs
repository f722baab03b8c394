//! Tells outside load balancers, on a Service's `healthCheckNodePort`, whether this node has a ready endpoint.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::Key;
use evenkeel_door::{Goes, Room};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

const CLIENTS_AT_ONCE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: u64 = 8 << 10;

#[derive(Default)]
pub(super) struct HealthChecks {
    ports: HashMap<Key, u16>,
    servers: HashMap<u16, Server>,
}

struct Server {
    answer: Arc<Mutex<String>>,
    task: JoinHandle<()>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl HealthChecks {
    /// `wanted` is the Service's port, and its number of ready endpoints on this node.
    pub(super) async fn set(&mut self, service: &Key, wanted: Option<(u16, usize)>) -> io::Result<()> {
        let old = self.ports.remove(service);
        self.ports.extend(wanted.map(|(port, _)| (service.clone(), port)));
        let idle = old.filter(|old| !self.ports.values().any(|port| port == old));
        if let Some(mut server) = idle.and_then(|port| self.servers.remove(&port)) {
            // The port is free only once the task is gone.
            server.task.abort();
            let _ = (&mut server.task).await;
        }
        let Some((port, count)) = wanted else { return Ok(()) };
        match self.servers.entry(port) {
            Entry::Occupied(server) => *server.get().answer.lock() = answer(service, count),
            Entry::Vacant(place) => {
                let answer = Arc::new(Mutex::new(answer(service, count)));
                place.insert(Server { task: tokio::spawn(serve(listen(port)?, answer.clone())), answer });
            }
        }
        Ok(())
    }
}

/// A Service's namespace and name need no escaping.
fn answer(Key { namespace, name }: &Key, count: usize) -> String {
    let status = if count > 0 { "200 OK" } else { "503 Service Unavailable" };
    let service = format!(r#"{{"namespace":"{namespace}","name":"{name}"}}"#);
    let body = format!(r#"{{"service":{service},"localEndpoints":{count},"serviceProxyHealthy":true}}"#);
    let headers =
        format!("Content-Type: application/json\r\nX-Load-Balancing-Endpoint-Weight: {count}\r\nConnection: close");
    format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::UNSPECIFIED, port).into())?;
    socket.listen(128)
}

async fn serve(listener: TcpListener, answer: Arc<Mutex<String>>) {
    let (room, mut replies) = (Room::new(CLIENTS_AT_ONCE, Goes::Oldest), JoinSet::new());
    loop {
        let (stream, _, place) = evenkeel_door::admit(&listener, &room, 1).await;
        let (answer, held) = (answer.clone(), place.clone());
        while replies.try_join_next().is_some() {}
        place.served_by(replies.spawn(async move { drop((timeout(PATIENCE, reply(stream, &answer)).await, held)) }));
    }
}

/// Every request gets the same answer.
async fn reply(mut stream: TcpStream, answer: &Mutex<String>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let answer = answer.lock().clone();
    stream.write_all(answer.as_bytes()).await
}
