//! `/input/NAMESPACE/POD/CONTAINER`: a request's body, as all of a container's standard input.

use std::time::Duration;

use evenkeel_runtime::{AttachOptions, Attachment, Pipe};
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::{Body, Refusal, Subject, text, whole};

const SILENCE: Duration = Duration::from_secs(60);

pub(super) async fn answer(subject: &Subject<'_>, body: Incoming) -> Result<Response<Body>, Refusal> {
    let container = subject.running()?;
    // A task of its own, since a request is dropped with its connection, and that must not look like the input's end.
    let feeding = tokio::spawn(async move {
        let Attachment { output, input } = container.attach(AttachOptions { takes_input: true }).await?;
        drop(output);
        let input = input.ok_or(Refusal::NoStream)?;
        if feed(&input, body).await.is_none() {
            container.stop(Duration::ZERO).await?;
            return Err(Refusal::BrokenInput);
        }
        Ok(text(whole(String::new())))
    });
    feeding.await?
}

/// A container that stops reading has its reasons, and tells them itself.
async fn feed(input: &Pipe, mut body: Incoming) -> Option<()> {
    while let Some(frame) = timeout(SILENCE, body.frame()).await.ok()? {
        if input.write(&frame.ok()?.into_data().unwrap_or_default()).await.is_err() {
            break;
        }
    }
    Some(())
}
