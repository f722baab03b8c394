//! `/exec/NAMESPACE/POD/CONTAINER`: joins a WebSocket to a command in a container.

use std::time::Duration;

use evenkeel_runtime::{Container, Exec, ExecOptions, Pipe, Process};
use evenkeel_streams::{Handshake, Incoming, Input, Outcome, Outgoing, Output, Protocol};
use http::{Request, Response};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Body, Refusal, Subject, is_on, whole};

/// How long output may pause after the command's end. A child that it left behind can hold the pipes for ever.
const LINGER: Duration = Duration::from_millis(500);
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// Control-D: a terminal has no other way to end its input.
const END_OF_INPUT: &[u8] = &[4];

type Socket = TokioIo<Upgraded>;

pub(super) fn answer(
    subject: &Subject<'_>,
    query: &str,
    mut request: Request<hyper::body::Incoming>,
    sessions: &mpsc::Sender<Session>,
) -> Result<Response<Body>, Refusal> {
    let parameters = || form_urlencoded::parse(query.as_bytes());
    let flag = |wanted: &str| parameters().any(|(name, value)| name == wanted && is_on(&value));
    let command: Vec<String> =
        parameters().filter(|(name, _)| name == "command").map(|(_, word)| word.into()).collect();
    if command.is_empty() {
        return Err(Refusal::NoCommand);
    }
    // Checked before the protocol: kubectl tries again with SPDY after any refusal, and shows the second answer.
    let (status, (pod, container)) = (&subject.status, subject.names());
    let running = status.state.as_ref().is_some_and(|state| state.running.is_some());
    let id = status.container_id.as_ref().filter(|_| running).ok_or(Refusal::NotRunning { pod, container })?;
    let container = subject.container(id)?;
    let handshake = match Handshake::read(request.headers()) {
        Ok(handshake) => handshake,
        Err(refusal) => return Ok(refusal.response().map(whole)),
    };
    let session = Session {
        upgrade: hyper::upgrade::on(&mut request),
        protocol: handshake.protocol,
        options: ExecOptions { command, stdin: flag("input"), terminal: flag("tty") },
        wanted: [("output", Output::Stdout), ("error", Output::Stderr)]
            .map(|(name, output)| flag(name).then_some(output)),
        container,
    };
    sessions.try_send(session).map_err(|_| Refusal::Method)?;
    Ok(handshake.response().map(whole))
}

pub(super) struct Session {
    upgrade: OnUpgrade,
    protocol: Protocol,
    container: Container,
    options: ExecOptions,
    /// Where standard output and error go, if the client asked for them.
    wanted: [Option<Output>; 2],
}

impl Session {
    pub(super) async fn run(self) {
        let Ok(socket) = self.upgrade.await else { return };
        let (mut incoming, mut outgoing) = evenkeel_streams::open(TokioIo::new(socket), self.protocol).await;
        let takes_input = self.options.stdin;
        let outcome = match self.container.exec(self.options).await {
            Err(error) => Outcome::Failed(error.to_string()),
            Ok(Exec { stdin, stdout, stderr, process }) => {
                let terminal = stderr.is_none().then(|| stdout.clone());
                tokio::select! {
                    relayed = relay_output(&mut outgoing, [Some(stdout), stderr], self.wanted, &process) => {
                        let Ok(outcome) = relayed else { return };
                        outcome
                    }
                    // The client has gone, and dropping the process ends the command.
                    () = relay_input(&mut incoming, stdin.filter(|_| takes_input), terminal) => return,
                }
            }
        };
        // Closing with input unread would reset the connection, and could cost the client the last of the output.
        let drain = async { while incoming.next().await.is_some() {} };
        let finish = async {
            let _ = outgoing.finish(&outcome).await;
            sleep(CLOSE_TIMEOUT).await;
        };
        tokio::select! {
            () = drain => {}
            () = finish => {}
        }
    }
}

async fn relay_input(incoming: &mut Incoming<Socket>, mut stdin: Option<Pipe>, terminal: Option<Pipe>) {
    while let Some(input) = incoming.next().await {
        // A command may close its input and go on, so none of these failures ends the session.
        match (input, &stdin, &terminal) {
            (Input::Stdin(bytes), Some(pipe), _) => _ = pipe.write(&bytes).await,
            (Input::CloseStdin, Some(pipe), Some(_)) => _ = pipe.write(END_OF_INPUT).await,
            (Input::CloseStdin, ..) => stdin = None,
            (Input::Resize { columns, rows }, _, Some(terminal)) => _ = terminal.resize(columns, rows),
            _ => {}
        }
    }
}

async fn relay_output(
    outgoing: &mut Outgoing<Socket>,
    mut pipes: [Option<Pipe>; 2],
    wanted: [Option<Output>; 2],
    process: &Process,
) -> Result<Outcome, evenkeel_streams::Error> {
    let mut outcome = None;
    loop {
        let patience = if outcome.is_some() { LINGER } else { KEEP_ALIVE };
        if let Some(outcome) = outcome.take_if(|_| pipes.iter().all(Option::is_none)) {
            return Ok(outcome);
        }
        let next = async {
            tokio::select! {
                chunk = read(pipes[0].as_ref()) => Ok((0, chunk)),
                chunk = read(pipes[1].as_ref()) => Ok((1, chunk)),
                code = process.wait(), if outcome.is_none() => Err(code),
            }
        };
        let step = timeout(patience, next).await.ok();
        match step {
            Some(Ok((index, None))) => pipes[index] = None,
            Some(Ok((index, Some(chunk)))) => {
                if let Some(output) = wanted[index] {
                    outgoing.send(output, &chunk).await?;
                }
            }
            Some(Err(code)) => {
                outcome = Some(code.map_or_else(|error| Outcome::Failed(error.to_string()), Outcome::Exited))
            }
            None => match outcome {
                Some(outcome) => return Ok(outcome),
                None => outgoing.keep_alive().await?,
            },
        }
    }
}

/// Waits for ever on a pipe that has ended.
async fn read(pipe: Option<&Pipe>) -> Option<Vec<u8>> {
    match pipe {
        Some(pipe) => pipe.read().await,
        None => std::future::pending().await,
    }
}
