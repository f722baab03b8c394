//! A TCP relay, which can stand for a slow link.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// The pieces that may be on their way in one direction of a connection.
const IN_FLIGHT: usize = 1024;

/// Passes connections on to `target`, from the caller's network, until the process ends. Every byte is late by `delay`,
/// in each direction.
pub fn start(listener: TcpListener, target: SocketAddr, delay: Duration) {
    let pass_on = move |near: TcpStream| -> io::Result<()> {
        let far = TcpStream::connect(target)?;
        carry(near.try_clone()?, far.try_clone()?, delay)?;
        carry(far, near, delay)
    };
    spawn(move || listener.incoming().flatten().for_each(|near| drop(spawn(move || pass_on(near)))));
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, pieces) = sync_channel(IN_FLIGHT);
    spawn(move || {
        let mut buffer = vec![0; 32 << 10];
        // An empty piece is the end.
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            if sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_err() || length == 0 {
                break;
            }
        }
    });
    spawn(move || {
        for (due, piece) in pieces {
            sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&piece).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
