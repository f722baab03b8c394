//! The actions that probes and life-cycle hooks share.

use std::net::Ipv4Addr;
use std::time::Duration;

use evenkeel_runtime::{Container, ExecOptions, Pipe};
use k8s_openapi::api::core::v1::{self as api, ExecAction, HTTPGetAction, LifecycleHandler, Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::dial::Host;
use super::{grpc, http};

const KEPT_OUTPUT_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the command exited with {code}: {output}")]
    Command { code: i32, output: String },
    #[error(transparent)]
    Runtime(#[from] evenkeel_runtime::Error),
    #[error("HTTP probe failed with statuscode: {0}")]
    Status(u16),
    #[error("dial tcp {address}: {source}")]
    Connect { address: String, source: std::io::Error },
    #[error("the HTTP exchange failed: {0}")]
    Exchange(#[from] hyper::Error),
    #[error("the request is not valid: {0}")]
    Request(#[from] ::http::Error),
    #[error("TLS failed: {0}")]
    Tls(#[source] std::io::Error),
    #[error("the health check failed with gRPC status {code}: {message}")]
    Rpc { code: String, message: String },
    #[error("service unhealthy (responded with {0:?})")]
    Unhealthy(&'static str),
    #[error("too many redirects")]
    Redirects,
    #[error("the container has no port {0}")]
    Port(String),
    #[error("the pod has no address")]
    NoAddress,
    #[error("it names no action that can be run")]
    NoAction,
    #[error("no answer within {0} s")]
    Timeout(u64),
}

impl Failure {
    /// The node couldn't run the check at all, which says nothing about the container.
    pub(super) fn is_ours(&self) -> bool {
        matches!(self, Self::Runtime(error) if !matches!(error, evenkeel_runtime::Error::Refused(_)))
    }
}

/// A running container, as probes and hooks reach it.
pub(super) struct Target<'a> {
    pub(super) container: &'a Container,
    pub(super) spec: &'a api::Container,
    pub(super) address: Option<Ipv4Addr>,
    /// The caller may be in any network namespace, where the pod's address could be somebody else's.
    pub(super) from_afar: bool,
}

impl<'a> Target<'a> {
    /// As the node reaches it.
    pub(super) fn new(container: &'a Container, spec: &'a api::Container, address: Option<Ipv4Addr>) -> Self {
        Self { container, spec, address, from_afar: false }
    }

    pub(super) async fn hook(&self, hook: &LifecycleHandler) -> Result<(), Failure> {
        if let Some(pause) = &hook.sleep {
            tokio::time::sleep(Duration::from_secs(pause.seconds.unsigned_abs())).await;
            return Ok(());
        }
        match Box::pin(self.act(hook.exec.as_ref(), hook.http_get.as_ref(), None)).await {
            // A hook only has to be delivered.
            Err(Failure::Status(_)) => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn probe(&self, probe: &Probe) -> Result<(), Failure> {
        let seconds = probe.timeout_seconds.unwrap_or(1).max(1).unsigned_abs().into();
        let action = Box::pin(async {
            let Some(call) = &probe.grpc else {
                return self.act(probe.exec.as_ref(), probe.http_get.as_ref(), probe.tcp_socket.as_ref()).await;
            };
            let (port, service) =
                (self.port(&IntOrString::Int(call.port))?, call.service.as_deref().unwrap_or_default());
            grpc::check(&self.host(None)?, port, service).await
        });
        tokio::time::timeout(Duration::from_secs(seconds), action).await.map_err(|_| Failure::Timeout(seconds))?
    }

    async fn act(
        &self,
        exec: Option<&ExecAction>,
        get: Option<&HTTPGetAction>,
        tcp: Option<&TCPSocketAction>,
    ) -> Result<(), Failure> {
        match (exec, get, tcp) {
            (Some(exec), ..) => self.exec(exec.command.clone().unwrap_or_default()).await,
            (_, Some(get), _) => http::get(&self.host(get.host.as_ref())?, self.port(&get.port)?, get).await,
            (.., Some(tcp)) => self.host(tcp.host.as_ref())?.connect(self.port(&tcp.port)?).await.map(drop),
            _ => Err(Failure::NoAction),
        }
    }

    async fn exec(&self, command: Vec<String>) -> Result<(), Failure> {
        let exec = self.container.exec(ExecOptions { command, ..ExecOptions::default() }).await?;
        let mut output = Vec::new();
        // The command's end counts, not its output's: a child that it left behind may hold the pipes open.
        let code = loop {
            let chunk = tokio::select! {
                biased;
                chunk = read(Some(&exec.stdout)) => chunk,
                chunk = read(exec.stderr.as_ref()) => chunk,
                code = exec.process.wait() => break code?,
            };
            output.extend(chunk.into_iter().take(KEPT_OUTPUT_BYTES - output.len()));
        };
        if code == 0 { Ok(()) } else { Err(Failure::Command { code, output: String::from_utf8_lossy(&output).into() }) }
    }

    fn host(&self, named: Option<&String>) -> Result<Host<'a>, Failure> {
        let named = named.filter(|host| !host.is_empty()).cloned();
        let name = named.or(self.address.map(|address| address.to_string())).ok_or(Failure::NoAddress)?;
        Ok(Host { name, through: self.from_afar.then_some(self.container) })
    }

    fn port(&self, port: &IntOrString) -> Result<u16, Failure> {
        let text = match port {
            IntOrString::Int(number) => number.to_string(),
            IntOrString::String(name) => {
                let named = self.spec.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name));
                named.map_or(name.clone(), |port| port.container_port.to_string())
            }
        };
        text.parse().map_err(|_| Failure::Port(text))
    }
}

/// Waits for ever at the pipe's end.
async fn read(pipe: Option<&Pipe>) -> Vec<u8> {
    if let Some(pipe) = pipe
        && let Some(chunk) = pipe.read().await
    {
        return chunk;
    }
    std::future::pending().await
}
