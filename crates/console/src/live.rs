//! Answers that go on: lines of JSON, each with news for the page. An empty one says that the connection holds.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::StatusCode;
use http::header::ACCEPT;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use crate::api::METADATA;
use crate::fault::Fault;
use crate::pages::{self, Reply};
use crate::visit::Visit;
use crate::{Response, Shared, respond};

const MOST_STREAMS: usize = 512;
const MOST_FOR_A_USER: usize = 24;
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Ages, measurements and some causes change with no object changing.
const REFRESH: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// For a browser to take a line.
const PATIENCE: Duration = Duration::from_secs(30);

/// How many each user has.
#[derive(Default)]
pub(crate) struct Streams(Mutex<HashMap<String, usize>>);

struct Seat(Arc<Shared>, String);

impl Seat {
    fn take(visit: &Visit) -> Result<Self, Fault> {
        let mut all = visit.shared.streams.0.lock();
        if all.values().sum::<usize>() >= MOST_STREAMS
            || all.get(&visit.user).is_some_and(|own| *own >= MOST_FOR_A_USER)
        {
            return Err(Fault::Busy("Too many live pages are open."));
        }
        *all.entry(visit.user.clone()).or_default() += 1;
        Ok(Self(visit.shared.clone(), visit.user.clone()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut all = self.0.streams.0.lock();
        all.entry(self.1.clone()).and_modify(|own| *own -= 1);
        all.retain(|_, own| *own > 0);
    }
}

pub(crate) struct Outlet(mpsc::Sender<Value>);

impl Outlet {
    pub(crate) async fn send(&self, news: Value) -> Result<(), Fault> {
        self.0.send_timeout(news, PATIENCE).await.map_err(|_| Fault::Busy("The browser doesn't keep up."))
    }
}

/// Runs `work` for as long as the browser listens.
pub(crate) fn answer<F>(visit: Visit, work: impl FnOnce(Visit, Outlet) -> F) -> Result<Response, Fault>
where
    F: Future<Output = Result<(), Fault>> + Send + 'static,
{
    let (seat, (sender, receiver)) = (Seat::take(&visit)?, mpsc::channel(1));
    let work = work(visit, Outlet(sender.clone()));
    tokio::spawn(async move {
        let _seat = seat;
        tokio::select! {
            _ = work => {}
            () = sender.closed() => {}
        }
    });
    let lines = stream::unfold(receiver, |mut receiver| async move {
        let news = timeout(HEARTBEAT, receiver.recv()).await.unwrap_or(Some(json!({})))?;
        Some((Ok(Frame::data(Bytes::from(format!("{news}\n")))), receiver))
    });
    Ok(respond::with(StatusCode::OK, "application/x-ndjson", BodyExt::boxed_unsync(StreamBody::new(lines))))
}

/// Renders the page again whenever what it shows may have changed. If the login ends so does the stream, and the next is refused.
pub(crate) fn page(visit: Visit) -> Result<Response, Fault> {
    answer(visit, async |mut visit, outlet| {
        let (mut shown, mut watched, mut changes) = (String::new(), Vec::new(), watch(&visit, &[]).await);
        loop {
            let began = Instant::now();
            // Not every page asks the API for something.
            if visit.is_live && matches!(visit.api.get("/version").await, Err(Fault::LoggedOut)) {
                return Ok(());
            }
            let page = match pages::answer(&visit).await {
                Ok(Reply::Show(page)) => page,
                Ok(Reply::Go(_)) | Err(Fault::LoggedOut) => return Ok(()),
                Err(fault) => pages::failed(&fault),
            };
            // The first pass only learns what to watch, so that the second misses no change.
            let is_first = !std::mem::replace(&mut visit.is_live, true);
            if let Some(paths) = page.follows.filter(|paths| *paths != watched) {
                (changes, watched) = (watch(&visit, &paths).await, paths);
            }
            if is_first {
                continue;
            }
            if page.body.0 != shown {
                shown = page.body.into_string();
                outlet.send(json!({"html": shown})).await?;
            }
            let rested = Instant::now() + began.elapsed().min(REFRESH).max(SHORTEST_PAUSE);
            let mut change = timeout(REFRESH, changes.next()).await;
            // A burst of changes is one.
            while let Ok(Some(is_watching)) = change {
                if !is_watching {
                    watched.clear();
                }
                if Instant::now() >= rested {
                    break;
                }
                change = timeout_at(rested, changes.next()).await;
            }
        }
    })
}

/// True for each change, and false when a watch has ended. What can't be watched is still refreshed.
async fn watch(visit: &Visit, paths: &[String]) -> Pin<Box<dyn Stream<Item = bool> + Send>> {
    let mut all = vec![stream::pending().boxed()];
    for path in paths {
        let mark = if path.contains('?') { '&' } else { '?' };
        let request = http::Request::get(format!(
            "{path}{mark}watch=1&sendInitialEvents=false&resourceVersionMatch=NotOlderThan"
        ));
        if let Ok(response) = visit.api.open(request.header(ACCEPT, METADATA), String::new()).await {
            all.push(response.into_body().into_data_stream().map(|it| it.is_ok()).chain(stream::iter([false])).boxed());
        }
    }
    stream::select_all(all).boxed()
}
