//! An HTTP/1.1 client of a Route. It never tries a request again, so nothing hides a failure.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};

use crate::load::TIME_LIMIT;

pub struct Visitor {
    router: SocketAddr,
    host: String,
    kept: Option<BufReader<TcpStream>>,
}

impl Visitor {
    pub fn new(router: SocketAddr, host: &str) -> Self {
        Self { router, host: host.into(), kept: None }
    }

    /// A POST if there is a `body`, which the answer must end with, and else a GET. With `keep` it goes over the
    /// visitor's one lasting connection, and else over a new one.
    pub fn ask(&mut self, body: &str, keep: bool) -> Result<()> {
        let mut stream = match self.kept.take_if(|_| keep) {
            Some(kept) => kept,
            None => BufReader::new(TcpStream::connect_timeout(&self.router, TIME_LIMIT)?),
        };
        stream.get_ref().set_read_timeout(Some(TIME_LIMIT))?;
        let (method, more) =
            (if body.is_empty() { "GET" } else { "POST" }, if keep { "" } else { "Connection: close\r\n" });
        let headers = format!("Host: {}\r\nContent-Length: {}\r\n{more}", self.host, body.len());
        stream.get_mut().write_all(format!("{method} / HTTP/1.1\r\n{headers}\r\n{body}").as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head)? > 0, "the connection of a {method} was closed");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
        let mut answer = vec![0; length.parse()?];
        stream.read_exact(&mut answer)?;
        let is_right = head.starts_with("HTTP/1.1 200 ") && answer.ends_with(body.as_bytes());
        ensure!(is_right, "the answer to a {method} was {:?}", String::from_utf8_lossy(&answer).trim());
        if keep && !head.contains("\r\nconnection: close\r\n") {
            self.kept = Some(stream);
        }
        Ok(())
    }
}
