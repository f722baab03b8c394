//! A rollout's story as a log, with each hook's output in its place.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::rollout::{self, PHASE, Phase, STORY};
use evenkeel_schema::time;
use futures::stream;
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::mpsc;

use super::CONTROLLERS;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Query, Response, respond};
use crate::special::follow::{of_pod, until};

/// Those of the request's parameters that apply to each hook's log too.
const PASSED_ON: [&str; 5] = ["follow", "timestamps", "tailLines", "sinceSeconds", "sinceTime"];

pub(super) fn respond(call: &Call, rollout: String) -> Result<Response, Failure> {
    let (sender, receiver) = mpsc::channel(1);
    let mut teller = Teller {
        call: call.clone(),
        rollout,
        since: since(&call.query)?,
        tail: call.query.number("tailLines")?.unwrap_or(usize::MAX),
        room: call.query.number("limitBytes")?.unwrap_or(usize::MAX),
        follows: call.query.flag("follow"),
        sender: sender.clone(),
    };
    call.server.spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            _ = teller.tell() => {}
        }
    });
    let chunks = stream::unfold(receiver, |mut receiver| async { Some((Ok(receiver.recv().await?), receiver)) });
    Ok(respond::stream(respond::TEXT, chunks))
}

fn since(query: &Query) -> Result<Timestamp, Failure> {
    match (query.number("sinceSeconds")?, query.text("sinceTime")) {
        (Some(seconds), _) => Ok(Timestamp::now().checked_sub(SignedDuration::from_secs(seconds)).unwrap_or_default()),
        (None, "") => Ok(Timestamp::MIN),
        (None, text) => time::parse(text).ok_or_else(|| Failure::BadRequest(format!("sinceTime can't be {text:?}"))),
    }
}

/// The phase and the story. A rollout that is to be tried again still has the story of the last try.
fn state(controller: &Value) -> (Phase, &str) {
    let annotations = &controller["metadata"]["annotations"];
    let phase = Phase::of(annotations[PHASE].text());
    (phase, if phase == Phase::New { "" } else { annotations[STORY].text() })
}

/// Its methods return `None` once there is no more to say, or nobody to say it to.
struct Teller {
    call: Call,
    rollout: String,
    since: Timestamp,
    tail: usize,
    /// How many more bytes the client wants.
    room: usize,
    follows: bool,
    sender: mpsc::Sender<Vec<u8>>,
}

impl Teller {
    async fn tell(&mut self) -> Option<()> {
        let mut controller = super::controller(&self.call, &self.rollout).ok()?;
        let mut told = rollout::lines(state(&controller).1).count().saturating_sub(self.tail);
        loop {
            let (phase, story) = state(&controller);
            let news: Vec<_> = rollout::lines(story).skip(told).collect();
            told += news.len();
            for (when, line) in news {
                self.line(when, line).await?;
            }
            if phase.is_over() || !self.follows {
                return None;
            }
            let has_changed = |found: Option<&Value>| found.is_none_or(|it| state(it) != (phase, story));
            let changed = until(&self.call, CONTROLLERS, &self.rollout, has_changed).await.ok()??;
            controller = changed;
        }
    }

    async fn line(&mut self, when: Timestamp, line: &str) -> Option<()> {
        if when >= self.since {
            let stamp = if self.call.query.flag("timestamps") { time::format(when) + " " } else { String::new() };
            self.send(format!("{stamp}{line}\n").into()).await?;
        }
        match rollout::hook_in(line) {
            Some(hook) => self.hook(&rollout::hook_pod_name(&self.rollout, hook)).await,
            None => Some(()),
        }
    }

    async fn hook(&mut self, pod: &str) -> Option<()> {
        let is_pending = |pod: &Value| pod["status"]["phase"] == "Pending";
        let follows = self.follows;
        let found = until(&self.call, "pods", pod, |found| !follows || !found.is_some_and(is_pending)).await.ok()?;
        if found.as_ref().is_none_or(is_pending) {
            return Some(());
        }
        let passed = PASSED_ON.iter().flat_map(|name| self.call.query.all(name).map(move |value| (*name, value)));
        let query = Query::parse(&form_urlencoded::Serializer::new(String::new()).extend_pairs(passed).finish());
        let mut output = match of_pod(&self.call, pod, query).await {
            Ok(answer) => answer.into_body(),
            Err(why) => return self.send(format!("(the log of {pod} can't be read: {why})\n").into()).await,
        };
        while let Some(Ok(frame)) = output.frame().await {
            self.send(frame.into_data().unwrap_or_default().into()).await?;
        }
        Some(())
    }

    async fn send(&mut self, mut chunk: Vec<u8>) -> Option<()> {
        chunk.truncate(self.room);
        self.room -= chunk.len();
        self.sender.send(chunk).await.ok().filter(|()| self.room > 0)
    }
}
