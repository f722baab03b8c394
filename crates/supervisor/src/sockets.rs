//! Listening sockets. The supervisor keeps them open, so connections wait in them while a child restarts.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use crate::Error;

const BACKLOG: i32 = 4096;
/// A process that was just killed may release the lock a moment before its sockets.
const PATIENCE: Duration = Duration::from_millis(250);

pub fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    bind(address, Type::STREAM, Mode::Listening).map(Into::into)
}

/// Takes a TCP port, which refuses connections until whoever is handed the socket starts to listen.
pub fn reserve(address: SocketAddr) -> Result<TcpListener, Error> {
    bind(address, Type::STREAM, Mode::Reserved).map(Into::into)
}

/// UDP and TCP on an address that the machine need not have yet.
pub fn listen_ahead(address: SocketAddr) -> Result<(UdpSocket, TcpListener), Error> {
    Ok((bind(address, Type::DGRAM, Mode::Ahead)?.into(), bind(address, Type::STREAM, Mode::Ahead)?.into()))
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Listening,
    Ahead,
    Reserved,
}

fn bind(address: SocketAddr, kind: Type, mode: Mode) -> Result<Socket, Error> {
    let tcp = kind == Type::STREAM;
    let attempt = || -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        // For UDP, this would let two programs share the port.
        socket.set_reuse_address(tcp)?;
        socket.set_freebind_v4(mode == Mode::Ahead)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        if tcp && mode != Mode::Reserved {
            socket.listen(BACKLOG)?;
        }
        Ok(socket)
    };
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(socket) => return Ok(socket),
            Err(cause) if cause.kind() != ErrorKind::AddrInUse => return Err(Error::Listen { address, cause }),
            Err(_) if started.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 50),
            Err(_) => return Err(Error::PortInUse { protocol: if tcp { "TCP" } else { "UDP" }, address }),
        }
    }
}
