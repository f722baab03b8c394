//! `/exec/NAMESPACE/POD/CONTAINER`: joins a stream to a command in a container.

use std::io;

use evenkeel_runtime::{Exec, ExecOptions, Pipe, Process};
use evenkeel_streams::{Incoming, Input, KEEP_ALIVE, Outcome, Outgoing, Output, Purpose};
use http::Response;
use tokio::time::timeout;

use super::session::{self, LINGER, Upgrade};
use super::{Body, Query, Refusal, Subject};

/// Control-D: a terminal has no other way to end its input.
const END_OF_INPUT: &[u8] = &[4];

pub(super) fn answer(subject: &Subject<'_>, query: &Query, upgrade: Upgrade) -> Result<Response<Body>, Refusal> {
    let command: Vec<String> = query.all("command").map(String::from).collect();
    if command.is_empty() {
        return Err(Refusal::NoCommand);
    }
    let (container, wanted) = (subject.running()?, session::wanted(query)?);
    upgrade.accept(Purpose::Command, async move |socket, protocol| {
        let (mut incoming, outgoing) = evenkeel_streams::open(socket, protocol, wanted).await?;
        let outcome =
            match container.exec(ExecOptions { command, stdin: wanted.stdin, terminal: wanted.terminal }).await {
                Err(error) => Outcome::Failed(error.to_string()),
                Ok(Exec { stdin, stdout, stderr, process }) => {
                    let terminal = stderr.is_none().then(|| stdout.clone());
                    tokio::select! {
                        relayed = relay_output(&outgoing, [Some(stdout), stderr], &process) => relayed?,
                        // The client has gone, and dropping the process ends the command.
                        () = relay_input(&mut incoming, stdin.filter(|_| wanted.stdin), terminal) => return Ok(()),
                    }
                }
            };
        Ok(outgoing.finish(incoming, &outcome).await?)
    })
}

async fn relay_input(incoming: &mut Incoming, mut stdin: Option<Pipe>, terminal: Option<Pipe>) {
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

async fn relay_output(outgoing: &Outgoing, mut pipes: [Option<Pipe>; 2], process: &Process) -> io::Result<Outcome> {
    let mut outcome = None;
    loop {
        // A child that the command left behind can hold the pipes for ever.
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
            Some(Ok((index, Some(chunk)))) => outgoing.send([Output::Stdout, Output::Stderr][index], &chunk).await?,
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
