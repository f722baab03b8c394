use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpSocket;
use tokio::time::timeout;

use crate::attach::{AttachOptions, Attachment};
use crate::cgroup::Cgroup;
use crate::cgroup::usage::Usage;
use crate::error::{Context, Error, Result};
use crate::exec::{Exec, ExecOptions};
use crate::folder::{self, Folder, or_absent};
use crate::logs::{LogOptions, LogReader};
use crate::protocol::{Connection, Reply, Request};
use crate::spec::{Cause, Exit, Limits, Record, Spec};
use crate::tree::Space;

/// Longer than a shim allows a start to take, since it answers nothing until then.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Running { started_at: Timestamp },
    Exited(Exit),
}

/// A handle on a container, running or ended. Dropping it does nothing to the container.
#[derive(Clone, Debug)]
pub struct Container(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    folder: Folder,
    cgroup: Cgroup,
    record: Record,
}

impl Container {
    pub(crate) fn new(folder: Folder, parent: &Cgroup, record: Record) -> Self {
        Self(Arc::new(Inner { cgroup: parent.of_container(folder.id(), &record), folder, record }))
    }

    pub fn id(&self) -> &str {
        self.0.folder.id()
    }

    pub fn record(&self) -> &Record {
        &self.0.record
    }

    /// Keeps something with the container, for whoever adopts it.
    pub fn note(&self, topic: &str, value: &impl Serialize) -> Result<()> {
        self.0.folder.write(&format!("{topic}.note"), value)
    }

    pub fn noted<T: DeserializeOwned>(&self, topic: &str) -> Option<T> {
        self.0.folder.read(&format!("{topic}.note")).ok()
    }

    /// Changes the limits of the running container. A limit that it has can't be lifted.
    pub async fn resize(&self, limits: Limits) -> Result<()> {
        let inner = self.0.clone();
        blocking(move || inner.cgroup.resize(&limits)).await
    }

    /// Sends a request and reads the first reply. Fails with `NotRunning` only if the shim is gone for certain.
    async fn ask(&self, request: &Request) -> Result<(Connection, Reply, Vec<OwnedFd>)> {
        let exchange = async {
            let connection = self.0.folder.with_short_path(folder::SOCKET, Connection::open)?;
            connection.send(request, &[]).await?;
            let received = connection.receive().await?;
            Ok(received.map(|(reply, fds)| (connection, reply, fds)))
        };
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound};
        let outcome: io::Result<_> = timeout(ANSWER_TIMEOUT, exchange).await.to("reach the container's shim")?;
        match outcome {
            Ok(Some((_, Reply::Failed(message), _))) => Err(Error::Refused(message)),
            Ok(answer) => answer.ok_or(Error::NotRunning),
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionRefused | ConnectionReset | NotFound) => {
                Err(Error::NotRunning)
            }
            Err(error) => Err(error).to("reach the container's shim"),
        }
    }

    /// The state, once a start that is under way has succeeded or failed.
    pub async fn state(&self) -> Result<State> {
        match self.ask(&Request::Watch).await {
            Ok(_) => Ok(State::Running { started_at: self.0.folder.read(folder::STARTED)? }),
            Err(Error::NotRunning) => self.exit().await.map(State::Exited),
            Err(error) => Err(error),
        }
    }

    /// Waits until the container has ended and its output is all in the log.
    pub async fn wait(&self) -> Result<Exit> {
        match self.ask(&Request::Watch).await {
            Ok((connection, ..)) => while connection.receive().await.to("watch the container")?.is_some() {},
            Err(Error::NotRunning) => {}
            Err(error) => return Err(error),
        }
        self.exit().await
    }

    /// Reads the exit of a container whose shim is gone. If the shim left none, nobody holds the container's output
    /// any more, so what remains of it is killed.
    async fn exit(&self) -> Result<Exit> {
        let inner = self.0.clone();
        blocking(move || {
            let Inner { folder, cgroup, .. } = &*inner;
            let mut exit = folder.read(folder::EXIT).or_else(|_| {
                cgroup.destroy()?;
                let started_at = folder.read(folder::STARTED).ok();
                let exit = Exit { code: 255, cause: Cause::Lost, started_at, finished_at: Timestamp::now() };
                // Only keeps the time steady across restarts. A full disk must not hide the exit.
                let _ = folder.write(folder::EXIT, &exit);
                Ok::<_, Error>(exit)
            })?;
            if folder.join(folder::SHUT_DOWN).exists() {
                exit.cause = Cause::ShutDown;
            }
            Ok(exit)
        })
        .await
    }

    /// Whether its exit is on record. Unlike [`state`](Self::state), this doesn't notice a shim that was killed.
    pub fn has_ended(&self) -> bool {
        self.0.folder.join(folder::EXIT).exists()
    }

    pub(crate) fn mark_shut_down(&self) {
        if !self.has_ended()
            && let Err(error) = fs::write(self.0.folder.join(folder::SHUT_DOWN), "")
        {
            tracing::warn!(%error, "a container's exit will be taken for its own");
        }
    }

    async fn signal(&self, signal: i32) -> Result<()> {
        match self.ask(&Request::Signal(signal)).await {
            Ok(_) | Err(Error::NotRunning) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Sends the stop signal.
    pub async fn ask_to_stop(&self) -> Result<()> {
        self.signal(self.0.record.stop_signal.unwrap_or(libc::SIGTERM)).await
    }

    /// Sends the stop signal, and SIGKILL if the container outlasts `grace`.
    pub async fn stop(&self, grace: Duration) -> Result<Exit> {
        if !grace.is_zero() {
            self.ask_to_stop().await?;
            if let Ok(exit) = timeout(grace, self.wait()).await {
                return exit;
            }
        }
        self.signal(libc::SIGKILL).await?;
        timeout(KILL_TIMEOUT, self.wait()).await.to("kill the container")?
    }

    /// `None` unless it is running.
    pub fn usage(&self) -> Option<Usage> {
        self.0.cgroup.usage()
    }

    /// The image's layers that it was started on; none once it has been removed.
    pub fn layers(&self) -> Result<Vec<PathBuf>> {
        let spec = self.0.folder.read::<Spec>(folder::SPEC).map(|spec| spec.layers);
        spec.or_else(|error| if self.0.folder.join(folder::SPEC).exists() { Err(error) } else { Ok(Vec::new()) })
    }

    /// `path` as it sees it or, if that is absent, the nearest folder above it. Blocks.
    pub fn nearest_file(&self, path: &Path) -> Option<(PathBuf, fs::Metadata)> {
        crate::files::nearest(&self.0.folder.read(folder::SPEC).ok()?, path)
    }

    /// What its logs and its changes to the image take. Blocks while it walks them.
    pub fn space(&self) -> Space {
        Space::of(&self.0.folder.0)
    }

    /// Only for one that has ended.
    pub fn remove_logs(&self) -> Result<()> {
        let mut logs =
            folder::entries(&self.0.folder.0)?.into_iter().filter(|path| path.file_stem() == Some("log".as_ref()));
        logs.try_for_each(|log| or_absent(fs::remove_file(&log)).at("remove", &log))
    }

    /// Runs a command inside, with the user, environment and confinement of the container's own process.
    pub async fn exec(&self, options: ExecOptions) -> Result<Exec> {
        let terminal = options.terminal;
        match self.ask(&Request::Exec(options)).await? {
            (connection, Reply::Entered, fds) => Exec::new(connection, fds, terminal),
            _ => Err(Error::Protocol),
        }
    }

    /// Joins the standard streams of the container's own process.
    pub async fn attach(&self, options: AttachOptions) -> Result<Attachment> {
        match self.ask(&Request::Attach(options)).await? {
            (_, Reply::Attached, fds) => Attachment::new(fds),
            _ => Err(Error::Protocol),
        }
    }

    /// A new IPv4 socket on the network of whoever started the container, whichever the caller is on.
    pub async fn socket_of_machine(&self) -> Result<TcpSocket> {
        match self.ask(&Request::Socket).await? {
            (_, Reply::Socket, mut fds) => Ok(TcpSocket::from_std_stream(fds.pop().ok_or(Error::Protocol)?.into())),
            _ => Err(Error::Protocol),
        }
    }

    pub async fn logs(&self, options: LogOptions) -> Result<LogReader> {
        let growth = match options.follow {
            false => None,
            true => match self.ask(&Request::Follow).await {
                Ok((connection, ..)) => Some(connection),
                Err(Error::NotRunning) => None,
                Err(error) => return Err(error),
            },
        };
        LogReader::open(self.0.folder.clone(), options, growth).await
    }

    /// Kills the container if it runs, and deletes its files and logs.
    pub async fn remove(&self) -> Result<()> {
        self.stop(Duration::ZERO).await?;
        let inner = self.0.clone();
        blocking(move || {
            inner.cgroup.destroy()?;
            or_absent(crate::remove_tree(&inner.folder.0)).at("remove", &inner.folder.0)
        })
        .await
    }
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.to("finish a background task")?
}
