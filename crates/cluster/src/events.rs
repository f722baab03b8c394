//! Records core/v1 Events in the background.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{Api, Backoff, Cluster, Error, Key, now};

const BACKLOG: usize = 1024;
/// How many distinct events are remembered, in order to count their repeats.
const REMEMBERED: usize = 1024;
const MESSAGE_BYTES: usize = 1024;
/// Leaves room for a suffix within the 253 bytes of a name.
const NAME_BYTES: usize = 230;
/// With [`Backoff::RECONNECT`], about ten seconds.
const ATTEMPTS: u32 = 16;

/// Records events without ever blocking. A repeated event raises the count of the first. When the API is away for long
/// or the backlog is full, events are dropped.
#[derive(Clone)]
pub struct Recorder {
    outbox: Outbox,
    component: String,
    host: String,
}

impl Recorder {
    pub(crate) fn new(outbox: Outbox, component: &str) -> Self {
        Self { outbox, component: component.into(), host: String::new() }
    }

    /// Names the node that the events come from.
    #[must_use]
    pub fn with_host(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    /// `about` comes from [`crate::reference`].
    pub fn normal(&self, about: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record(about, "Normal", reason, message.into());
    }

    pub fn warning(&self, about: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record(about, "Warning", reason, message.into());
    }

    fn record(&self, about: ObjectReference, severity: &'static str, reason: &str, mut message: String) {
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        let name = Key::new(about.namespace.clone().unwrap_or_default(), about.name.clone().unwrap_or_default());
        tracing::info!("{} {name}: {reason}: {message}", about.kind.as_deref().unwrap_or_default());
        let (component, host) = (self.component.clone(), self.host.clone());
        let note = Note { about, severity, reason: reason.into(), message, component, host, at: now() };
        if self.outbox.0.try_send(note).is_err() {
            tracing::debug!(reason, "dropped an event: the backlog is full");
        }
    }
}

struct Note {
    about: ObjectReference,
    severity: &'static str,
    reason: String,
    message: String,
    component: String,
    host: String,
    at: Timestamp,
}

impl Note {
    /// Equal for an event and its repeats.
    fn identity(&self) -> impl Hash {
        let ObjectReference { kind, namespace, name, uid, field_path, .. } = &self.about;
        let said = (self.severity, &self.reason, &self.message, &self.component, &self.host);
        (kind, namespace, name, uid, field_path, said)
    }

    fn key(&self, series: &Series) -> Key {
        let object = self.about.name.as_deref().unwrap_or("event");
        let object = object[..object.floor_char_boundary(NAME_BYTES)].trim_end_matches(['-', '.']);
        let namespace = self.about.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        Key::new(namespace.unwrap_or("default"), format!("{object}.{:x}", series.began))
    }

    fn event(&self, key: &Key, series: &Series) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": key.namespace, "name": key.name},
            "involvedObject": self.about,
            "type": self.severity,
            "reason": self.reason,
            "message": self.message,
            "source": {"component": self.component, "host": self.host},
            "reportingComponent": self.component,
            "reportingInstance": self.host,
            "firstTimestamp": series.first,
            "lastTimestamp": self.at,
            "count": series.count,
        })
    }
}

/// It holds no text: a thousand scattered strings that outlive their neighbours could each pin a page of the heap.
struct Series {
    /// When it first happened, by [`Writer::clock`].
    began: i128,
    first: Timestamp,
    count: i32,
    /// When it last happened, by [`Writer::clock`].
    used: i128,
}

#[derive(Clone)]
pub(crate) struct Outbox(mpsc::Sender<Note>);

impl Outbox {
    /// The task has a `Cluster` of its own, so that it ends when the caller's is dropped.
    pub(crate) fn start(client: kube::Client) -> Self {
        let (sender, mut notes) = mpsc::channel(BACKLOG);
        let mut writer = Writer { api: Cluster::new(client).api::<Event>(), series: HashMap::new(), clock: 0 };
        tokio::spawn(async move {
            while let Some(note) = notes.recv().await {
                writer.write(&note).await;
            }
        });
        Self(sender)
    }
}

struct Writer {
    api: Api,
    /// By a keyed hash of [`Note::identity`].
    series: HashMap<u64, Series>,
    /// Nanoseconds that only rise: they make names unique, and sort them in the order of recording.
    clock: i128,
}

impl Writer {
    async fn write(&mut self, note: &Note) {
        let api = self.api.clone();
        let series = self.count(note);
        for attempt in 0..ATTEMPTS {
            match store(&api, note, series).await {
                Ok(()) => return,
                Err(error) if error.is_transient() => tokio::time::sleep(Backoff::RECONNECT.delay(attempt)).await,
                Err(error) => return tracing::debug!(reason = note.reason, %error, "an event was refused"),
            }
        }
    }

    fn count(&mut self, note: &Note) -> &Series {
        self.clock = Timestamp::now().as_nanosecond().max(self.clock + 1);
        if self.series.len() > REMEMBERED {
            let oldest = self.series.values().map(|series| series.used).min();
            self.series.retain(|_, series| Some(series.used) != oldest);
        }
        let new = Series { began: self.clock, first: note.at, count: 0, used: 0 };
        let series = self.series.entry(self.series.hasher().hash_one(note.identity())).or_insert(new);
        series.count = series.count.saturating_add(1);
        series.used = self.clock;
        series
    }
}

async fn store(api: &Api, note: &Note, series: &Series) -> Result<(), Error> {
    let key = note.key(series);
    if series.count > 1 {
        match api.merge(&key, &json!({"count": series.count, "lastTimestamp": note.at})).await {
            Err(error) if error.is_not_found() => {}
            outcome => return outcome.map(drop),
        }
    }
    api.create(&key.namespace, &note.event(&key, series)).await.map(drop)
}
