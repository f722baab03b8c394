//! Talking to a running supervisor, through a socket in its data directory. A request is one byte, and the answer to
//! each is a [`Status`] in JSON.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error};

const SOCKET: &str = "supervisor.sock";
const STATUS: u8 = b'?';
const STOP: u8 = b'.';
/// Is followed by a line of JSON.
const NOTE: u8 = b'!';
const ANSWER_TIME: Duration = Duration::from_secs(5);
const REQUEST_TIME: Duration = Duration::from_secs(1);
const MAX_ANSWER: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub processes: Vec<ProcessStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessStatus {
    pub name: String,
    pub parts: Vec<String>,
    /// `None` while it waits to be restarted.
    pub pid: Option<u32>,
    pub restarts: u32,
    pub ready: bool,
    /// Why it last ended.
    pub last_failure: Option<String>,
}

/// `None` if no supervisor is running.
pub fn status(dir: &Path) -> Result<Option<Status>, Error> {
    ask(dir, &[STATUS])
}

/// Tells the supervisor, if there is one, to stop. It has done so when the lock is free.
pub fn stop(dir: &Path) -> Result<(), Error> {
    ask(dir, &[STOP]).map(drop)
}

/// As a child's [note](crate::Link::note). Says whether there is a supervisor.
pub fn note(dir: &Path, note: &serde_json::Value) -> Result<bool, Error> {
    Ok(ask(dir, format!("{}{note}\n", char::from(NOTE)).as_bytes())?.is_some())
}

fn ask(dir: &Path, request: &[u8]) -> Result<Option<Status>, Error> {
    let exchange = || -> io::Result<Status> {
        let mut stream = at_socket(dir, UnixStream::connect)?;
        stream.set_read_timeout(Some(ANSWER_TIME))?;
        stream.write_all(request)?;
        Ok(serde_json::from_reader(io::BufReader::new(stream.take(MAX_ANSWER)))?)
    };
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    match exchange() {
        Err(cause)
            if matches!(cause.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof) =>
        {
            Ok(None)
        }
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
        outcome => outcome.map(Some),
    }
    .to(format!("reach the supervisor of {}", dir.display()))
}

/// A socket's address holds about 100 bytes, which a data directory's path may exceed.
fn at_socket<T>(dir: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(dir)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}

pub(crate) enum Request {
    Status,
    Stop,
    Note(serde_json::Value),
}

/// The supervisor's end.
pub(crate) struct Desk {
    listener: UnixListener,
    path: PathBuf,
}

impl Desk {
    /// The caller holds the lock, so any socket that is there is a dead one's.
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(SOCKET);
        let _ = fs::remove_file(&path);
        let listen = || {
            let listener = at_socket(dir, UnixListener::bind)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        Ok(Self { listener: listen().to(format!("listen on {}", path.display()))?, path })
    }

    pub(crate) fn inherited(dir: &Path, listener: OwnedFd) -> Self {
        Self { listener: listener.into(), path: dir.join(SOCKET) }
    }

    /// Answers one caller, if one is waiting.
    pub(crate) fn answer(&self, status: impl FnOnce() -> Status) -> Request {
        let exchange = || -> io::Result<Request> {
            let (mut stream, mut request) = (self.listener.accept()?.0, [0]);
            stream.set_read_timeout(Some(REQUEST_TIME))?;
            stream.set_write_timeout(Some(REQUEST_TIME))?;
            stream.read_exact(&mut request)?;
            let request = match request {
                [STOP] => Request::Stop,
                [NOTE] => {
                    let line = io::BufReader::new((&stream).take(MAX_ANSWER)).lines().next().transpose()?;
                    Request::Note(serde_json::from_str(&line.unwrap_or_default())?)
                }
                _ => Request::Status,
            };
            stream.write_all(&serde_json::to_vec(&status())?).map(|()| request)
        };
        exchange().unwrap_or(Request::Status)
    }
}

impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
