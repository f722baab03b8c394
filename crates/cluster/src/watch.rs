//! Keeps a cache up to date: list, watch from there, and list again when the server has forgotten that point.

use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{REQUEST_TIMEOUT, Version};
use crate::cache::Progress;
use crate::{Api, Backoff, Error, Pace};

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u64 = 240;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 15);
/// A watch that lasted this long resets the back-off.
const HEALTHY: Duration = Duration::from_secs(1);
/// Failures in a row that are worth a warning. Fewer are an ordinary restart.
const WARN_AFTER: u32 = 8;

/// The typed half of a cache, which decodes what the watch reads.
pub(crate) trait Sink: Send + Sync {
    /// Starts a list. Readers see none of it until it is committed.
    fn stage(&self) -> Box<dyn Stage + '_>;
    /// Returns the object's version, if it has read that.
    fn put(&self, json: &str) -> Option<String>;
    fn remove(&self, json: &str);
}

pub(crate) trait Stage: Send {
    fn add(&mut self, json: &str);
    fn commit(self: Box<Self>);
}

pub(crate) struct Watch {
    pub(crate) api: Api,
    pub(crate) fields: String,
    pub(crate) sink: Arc<dyn Sink>,
    pub(crate) progress: Progress,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Version,
}

impl Watch {
    pub(crate) async fn run(self) {
        let mut resume = None;
        let mut failures = 0_u32;
        loop {
            let started = Instant::now();
            let outcome = self.attempt(&mut resume).await;
            if started.elapsed() >= HEALTHY {
                failures = 0;
            }
            if let Err(error) = outcome {
                // 410: the history is gone. 504: the server is behind us, as after a restore.
                if matches!(error, Error::Json(_)) || matches!(error.code(), Some(400 | 410 | 504)) {
                    resume = None;
                }
                if failures == WARN_AFTER {
                    tracing::warn!(kind = self.api.kind().kind, %error, "cannot watch; still trying");
                }
            }
            sleep(Backoff::RECONNECT.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn attempt(&self, resume: &mut Option<String>) -> Result<(), Error> {
        let version = match resume {
            Some(version) => version,
            None => resume.insert(self.list().await?),
        };
        self.follow(version).await
    }

    async fn list(&self) -> Result<String, Error> {
        let written = self.progress.written();
        let mut stage = self.sink.stage();
        let mut token = String::new();
        loop {
            let page = self.api.list("", &self.fields, &token).await?;
            page.items().for_each(|item| stage.add(item));
            let Some(next) = page.next() else {
                let version = page.metadata.resource_version.unwrap_or_default();
                stage.commit();
                self.progress.listed(&version, written);
                return Ok(version);
            };
            token = next.into();
        }
    }

    async fn follow(&self, version: &mut String) -> Result<(), Error> {
        let request = self.api.watch_request(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &WATCH_SECONDS.to_string()),
            ("resourceVersion", version),
            ("fieldSelector", &self.fields),
        ])?;
        let body = timeout(REQUEST_TIMEOUT, self.api.client().request_stream(request));
        let mut lines = Box::pin(body.await.map_err(|_| Error::Timeout)??.lines());
        let mut pace = Pace::default();
        while let Some(line) = timeout(SILENCE, lines.next()).await.map_err(|_| Error::Timeout)? {
            *version = self.apply(&line?)?;
            self.progress.saw(version);
            pace.step().await;
        }
        Ok(())
    }

    fn apply(&self, line: &str) -> Result<String, Error> {
        let event: Event<'_> = serde_json::from_str(line)?;
        let object = event.object.get();
        match event.r#type {
            "ADDED" | "MODIFIED" if let Some(version) = self.sink.put(object) => return Ok(version),
            "DELETED" => self.sink.remove(object),
            "ERROR" => return Err(Error::Refused(serde_json::from_str(object)?)),
            _ => {}
        }
        Ok(serde_json::from_str::<Versioned>(object)?.metadata.resource_version)
    }
}
