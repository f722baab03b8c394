//! `/attach/NAMESPACE/POD/CONTAINER`: joins a stream to a container's own process.

use std::io;

use evenkeel_runtime::{AttachOptions, AttachedOutput, Attachment, Pipe, Printed};
use evenkeel_streams::{Incoming, Input, KEEP_ALIVE, Outcome, Outgoing, Output, Purpose};
use http::Response;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::session::{self, LINGER, Upgrade};
use super::{Body, Query, Refusal, Subject};

pub(super) fn answer(subject: &Subject<'_>, query: &Query, upgrade: Upgrade) -> Result<Response<Body>, Refusal> {
    let (container, wanted, spec) = (subject.running()?, session::wanted(query)?, &subject.spec);
    let (writes, has_terminal) = (wanted.stdin && spec.stdin == Some(true), spec.tty == Some(true));
    let takes_input = writes && spec.stdin_once == Some(true) && !has_terminal;
    upgrade.accept(Purpose::Command, async move |socket, protocol| {
        let (mut incoming, outgoing) = evenkeel_streams::open(socket, protocol, wanted).await?;
        let outcome = match container.attach(AttachOptions { takes_input }).await {
            Err(error) => Outcome::Failed(error.to_string()),
            Ok(Attachment { output, input }) => {
                let (terminal, stdin) = (input.clone().filter(|_| has_terminal), input.filter(|_| writes));
                // The end of a client's input, which a container that others can write to doesn't see, detaches it.
                let leaving = Notify::new();
                let on_close = (writes && !takes_input).then_some(&leaving);
                tokio::select! {
                    relayed = relay_output(&outgoing, &output, &leaving) => relayed?,
                    () = relay_input(&mut incoming, stdin, terminal, on_close) => return Ok(()),
                }
            }
        };
        Ok(outgoing.finish(incoming, &outcome).await?)
    })
}

async fn relay_input(
    incoming: &mut Incoming,
    mut stdin: Option<Pipe>,
    terminal: Option<Pipe>,
    on_close: Option<&Notify>,
) {
    while let Some(input) = incoming.next().await {
        match (input, &stdin, &terminal) {
            (Input::Stdin(bytes), Some(pipe), _) => _ = pipe.write(&bytes).await,
            (Input::CloseStdin, ..) => {
                stdin = None;
                on_close.inspect(|leaving| leaving.notify_one());
            }
            (Input::Resize { columns, rows }, _, Some(terminal)) => _ = terminal.resize(columns, rows),
            _ => {}
        }
    }
}

/// A container's end is a success, whatever its code: clients read that from the pod.
async fn relay_output(outgoing: &Outgoing, output: &AttachedOutput, leaving: &Notify) -> io::Result<Outcome> {
    let mut left = std::pin::pin!(async {
        leaving.notified().await;
        sleep(LINGER).await;
    });
    loop {
        let next = tokio::select! {
            next = timeout(KEEP_ALIVE, output.next()) => next,
            () = &mut left => Ok(Ok(None)),
        };
        match next {
            Ok(Ok(Some(Printed::Stdout(bytes)))) => outgoing.send(Output::Stdout, &bytes).await?,
            Ok(Ok(Some(Printed::Stderr(bytes)))) => outgoing.send(Output::Stderr, &bytes).await?,
            Ok(Ok(None)) => return Ok(Outcome::Exited(0)),
            Ok(Err(error)) => return Ok(Outcome::Failed(error.to_string())),
            Err(_) => outgoing.keep_alive().await?,
        }
    }
}
