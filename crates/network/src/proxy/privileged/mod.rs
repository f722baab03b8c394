//! The rules at work in the kernel, between machines that are network namespaces.

mod external;
mod one_node;
mod site;
mod tunnel;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use evenkeel_cluster::Key;
use evenkeel_netfilter::Links;
use evenkeel_netfilter::pod::{self, in_namespace, in_new_namespace};
use serde_json::json;

use super::nodes::Place;
use super::{Table, Wiring};
use crate::Ranges;
use crate::directory::Updates;
use crate::fixtures::{listing, ready};

const PATIENCE: Duration = Duration::from_secs(10);

/// As the proxy does, but the sweep has run too.
fn apply(table: &mut Table, updates: &Updates, place: &Place) {
    table.apply(updates, place).unwrap().iter().for_each(|sweep| _ = sweep.run(&Ranges::default()).unwrap());
}

fn this_namespace() -> File {
    File::open("/proc/thread-self/ns/net").unwrap()
}

/// Answers TCP and UDP on port 8080 with "SERVER CLIENT", until the test process ends.
fn serve(address: &str) {
    let (tcp, udp) = (TcpListener::bind((address, 8080)).unwrap(), UdpSocket::bind((address, 8080)).unwrap());
    let address: Ipv4Addr = address.parse().unwrap();
    let answer = move |client: IpAddr| format!("{address} {client}").into_bytes();
    thread::spawn(move || {
        while let Ok((mut stream, client)) = tcp.accept() {
            stream.write_all(&answer(client.ip())).unwrap();
        }
    });
    thread::spawn(move || {
        while let Ok((_, client)) = udp.recv_from(&mut [0; 8]) {
            udp.send_to(&answer(client.ip()), client).unwrap();
        }
    });
}

fn connect(to: &str) -> io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect_timeout(&to.parse().unwrap(), PATIENCE)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.read_to_string(&mut answer).map(|_| answer)
}

fn tcp(from: &File, to: &str) -> Result<String, ErrorKind> {
    in_namespace(from.as_fd(), || connect(to)).unwrap().map_err(|error| error.kind())
}

fn udp_socket(from: &File, to: &str) -> UdpSocket {
    let socket = in_namespace(from.as_fd(), || UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))).unwrap().unwrap();
    socket.connect(to).and(socket.set_read_timeout(Some(PATIENCE))).unwrap();
    socket
}

fn udp(socket: &UdpSocket) -> Result<String, ErrorKind> {
    let mut answer = [0; 64];
    let length = socket.send(b"?").and_then(|_| socket.recv(&mut answer)).map_err(|error| error.kind())?;
    Ok(String::from_utf8_lossy(&answer[..length]).into())
}
