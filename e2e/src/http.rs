//! Plain HTTP/1.0, where a body simply ends with its connection. That is enough to ask a test server or a local proxy.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::wait::patience;

/// Sends a request with a JSON body, or an empty one, and returns the body of a successful answer as it arrives.
/// A stream that has no time limit gets the usual one.
pub fn send(mut stream: TcpStream, method: &str, path: &str, body: &str) -> Result<BufReader<TcpStream>> {
    stream.set_read_timeout(stream.read_timeout()?.or(Some(patience())))?;
    let format = if method == "PATCH" { "strategic-merge-patch+json" } else { "json" };
    let headers = format!("Host: localhost\r\nContent-Type: application/{format}\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    let mut answer = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(answer.read_line(&mut head)? > 0, "{method} {path}: the answer broke off: {head:?}");
    }
    let succeeded = head.split(' ').nth(1).is_some_and(|code| code.starts_with('2'));
    ensure!(succeeded, "{method} {path}: {head}{}", text(answer)?);
    Ok(answer)
}

pub fn text(mut body: impl Read) -> Result<String> {
    let mut text = String::new();
    body.read_to_string(&mut text)?;
    Ok(text)
}

/// The page `/` of the server at `address`, which is `IP:PORT`.
pub fn get(address: &str) -> Result<String> {
    let address: SocketAddr = address.parse()?;
    text(send(TcpStream::connect_timeout(&address, Duration::from_secs(10))?, "GET", "/", "")?)
}
