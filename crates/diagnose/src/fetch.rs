//! Reads what the rules have wished for. The only I/O of a diagnosis.

use std::collections::BTreeSet;
use std::time::Duration;

use evenkeel_cluster::Cluster;
use evenkeel_evidence::examination::{self, At, Look, MOST_LOOKS, NODE_PATIENCE, Seen, Sight};
use futures::StreamExt;
use http::header::{ACCEPT, DATE};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::Error;
use crate::facts::{FAILED_CHECK, Fact, Facts, Need};
use crate::object::{Json, Object};
use crate::text::{escaped, listed};

const API_PATIENCE: Duration = Duration::from_secs(10);
/// For the server's answer, which says which of its nodes gave none, to come back.
const WAY_BACK: Duration = Duration::from_millis(300);
const DNS_PATIENCE: Duration = Duration::from_millis(200);
const AT_ONCE: usize = 48;
const PAGE: usize = 2000;
const MOST_PAGES: usize = 100;
const MOST_BYTES: usize = 256 << 20;
/// A clock that differs by less from the server's is believed, since the server tells only whole seconds.
const SKEW: SignedDuration = SignedDuration::from_secs(2);
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub(crate) struct Fetcher<'a> {
    cluster: &'a Cluster,
    /// How far the server's clock is ahead. `None` until it has answered.
    skew: Option<SignedDuration>,
    /// Once a node has used up its time, the next has little.
    has_waited: bool,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) body: Vec<u8>,
    date: Option<Timestamp>,
}

impl<'a> Fetcher<'a> {
    pub(crate) fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, skew: None, has_waited: false }
    }

    /// By the server's clock, which stamps the objects.
    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::now().checked_add(self.skew.unwrap_or_default()).unwrap_or(Timestamp::MAX)
    }

    /// Leaves what needs a node until nothing else is wanted, so that a silent one is waited for only once.
    pub(crate) async fn fetch(&mut self, mut wanted: BTreeSet<Need>, facts: &mut Facts) -> Result<(), Error> {
        if self.skew.is_none() {
            self.skew = Some(self.greet().await?);
        }
        let for_nodes = wanted.iter().all(Need::is_for_a_node);
        wanted.retain(|need| need.is_for_a_node() == for_nodes);
        let (began, patience) = match (for_nodes, self.has_waited) {
            (false, _) => (Instant::now(), API_PATIENCE),
            (true, false) => (Instant::now(), NODE_PATIENCE + WAY_BACK),
            (true, true) => (Instant::now(), WAY_BACK),
        };
        let looks =
            wanted.iter().filter_map(|need| if let Need::Look(look) = need { Some(look.clone()) } else { None });
        let (looks, this) = (Vec::from_iter(looks), &*self);
        let reads = wanted.into_iter().filter(|need| !matches!(need, Need::Look(_))).map(|need| async move {
            let fact = timeout_at(began + patience, this.read(&need)).await;
            (need, fact.unwrap_or_else(|_| Fact::Failed("no answer came in time".into())))
        });
        let reads = futures::stream::iter(reads).buffer_unordered(AT_ONCE).collect::<Vec<_>>();
        let (read, seen) = tokio::join!(reads, this.examine(looks, began + patience));
        facts.extend(read.into_iter().chain(seen));
        self.has_waited |= for_nodes && began.elapsed() >= NODE_PATIENCE;
        Ok(())
    }

    /// Fails where nothing else could succeed.
    async fn greet(&self) -> Result<SignedDuration, Error> {
        let answer = timeout_at(Instant::now() + API_PATIENCE, get(self.cluster, "/api", JSON)).await;
        let answer = answer.unwrap_or_else(|_| Err("the API server doesn't answer".into()));
        let answer = answer.map_err(|why| Error::Unreachable(format!("{why}; try `evenkeel status` on its server")))?;
        if answer.status == StatusCode::UNAUTHORIZED {
            return Err(Error::Unreachable("your credentials are refused, and may have expired: log in again".into()));
        }
        let skew = answer.date.map(|date| date.duration_since(Timestamp::now()));
        Ok(skew.filter(|skew| skew.abs() > SKEW).unwrap_or_default())
    }

    async fn read(&self, need: &Need) -> Fact {
        let outcome = match need {
            Need::List(path) => list(self.cluster, path, JSON).await.map(Fact::List),
            Need::Names(path) => list(self.cluster, path, METADATA).await.map(Fact::List),
            Need::Object(path) | Need::Again(path, _) => decoded(get(self.cluster, path, JSON).await).map(Fact::Object),
            Need::Text(path) => successful(get(self.cluster, path, "*/*").await)
                .map(|body| Fact::Text(String::from_utf8_lossy(&body).into_owned())),
            Need::Addresses(host) => resolve(host).await.map(Fact::Text).ok_or(Fact::Absent),
            Need::Look(_) => Err(Fact::Absent),
        };
        outcome.unwrap_or_else(|refusal| refusal)
    }

    async fn examine(&self, mut looks: Vec<Look>, deadline: Instant) -> Vec<(Need, Fact)> {
        // A pod's sockets are the most numerous, and the least missed.
        looks.sort_by_key(|look| look.at == At::PodSockets);
        let beyond = looks.split_off(looks.len().min(MOST_LOOKS));
        let request = Request::post(examination::PATH).body(serde_json::to_vec(&looks).unwrap_or_default());
        let answer = match looks.is_empty() {
            true => Ok(Vec::new()),
            false => timeout_at(deadline, send(self.cluster, request))
                .await
                .map_or_else(|_| Err(unanswered()), decoded::<Vec<Vec<Seen>>>),
        };
        let fact = |place: usize| match &answer {
            Ok(all) => all.get(place).cloned().map_or_else(unanswered, Fact::Seen),
            // Another platform refuses a path that it doesn't know to all but its administrators.
            Err(Fact::Forbidden) => Fact::Absent,
            Err(refusal) => refusal.clone(),
        };
        let facts: Vec<_> = (0..looks.len()).map(fact).collect();
        let beyond = beyond.into_iter().map(|look| (Need::Look(look), Fact::Failed("there are too many pods".into())));
        looks.into_iter().map(Need::Look).zip(facts).chain(beyond).collect()
    }
}

async fn resolve(host: &str) -> Option<String> {
    let found = timeout_at(Instant::now() + DNS_PATIENCE, tokio::net::lookup_host((host, 0))).await.ok()?.ok()?;
    Some(listed(found.map(|address| address.ip())))
}

fn unanswered() -> Fact {
    let sight = Sight::Unanswered("it gave no answer in time".into());
    Fact::Seen(vec![Seen { node: String::new(), sight, is_stale: false }])
}

pub(crate) async fn list(cluster: &Cluster, path: &str, accept: &str) -> Result<Vec<Value>, Fact> {
    let (mut all, mut token) = (Vec::new(), String::new());
    for _ in 0..MOST_PAGES {
        let path =
            format!("{path}{}limit={PAGE}&continue={}", if path.contains('?') { '&' } else { '?' }, escaped(&token));
        let mut page: Value = decoded(get(cluster, &path, accept).await)?;
        if let Value::Array(items) = page.unset("items") {
            all.extend(items);
        }
        token = page["metadata"]["continue"].text().into();
        if token.is_empty() {
            all.sort_by(|a, b| (a.namespace(), a.name()).cmp(&(b.namespace(), b.name())));
            return Ok(all);
        }
    }
    Err(Fact::Failed("there are too many".into()))
}

pub(crate) async fn get(cluster: &Cluster, path: &str, accept: &str) -> Result<Answer, String> {
    send(cluster, Request::get(path).header(ACCEPT, accept).body(Vec::new())).await
}

async fn send(cluster: &Cluster, request: http::Result<Request<Vec<u8>>>) -> Result<Answer, String> {
    let request = request.map_err(|error| error.to_string())?.map(Into::into);
    let (head, body) = cluster.client().send(request).await.map_err(|error| deepest(&error))?.into_parts();
    let date = head.headers.get(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
    let body = Limited::new(body, MOST_BYTES).collect().await.map_err(|error| deepest(&*error))?.to_bytes();
    Ok(Answer { status: head.status, body: body.into(), date: date.map(|date| date.timestamp()) })
}

/// The outer errors of an HTTP client say only that there was one.
fn deepest(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), deepest)
}

pub(crate) fn successful(answer: Result<Answer, String>) -> Result<Vec<u8>, Fact> {
    let Answer { status, body, .. } = answer.map_err(Fact::Failed)?;
    match status {
        _ if status.is_success() => Ok(body),
        StatusCode::NOT_FOUND => Err(Fact::Absent),
        StatusCode::FORBIDDEN => Err(Fact::Forbidden),
        _ => {
            let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
            let of_check = str::from_utf8(&body).ok().filter(|text| text.starts_with(FAILED_CHECK));
            Err(Fact::Failed(refusal["message"].as_str().or(of_check).map_or_else(|| status.to_string(), String::from)))
        }
    }
}

pub(crate) fn decoded<T: serde::de::DeserializeOwned>(answer: Result<Answer, String>) -> Result<T, Fact> {
    serde_json::from_slice(&successful(answer)?).map_err(|error| Fact::Failed(error.to_string()))
}
