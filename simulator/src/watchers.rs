//! Has many watchers follow one collection, each over its own connection, while one client writes to it.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::client::Client;
use crate::{MAPS, config_map, figures, timed};

const WRITES: usize = 500;

pub(crate) async fn run(admin: &Client, count: usize) -> Result<Value> {
    let open = |_| admin.watch(MAPS, "sendInitialEvents=false&resourceVersionMatch=NotOlderThan");
    let watches: Vec<_> = stream::iter(0..count).map(open).buffer_unordered(16).try_collect().await?;
    let (seen, mut sightings) = mpsc::channel(count);
    for mut watch in watches {
        let seen = seen.clone();
        tokio::spawn(async move {
            while let Ok(()) = seen.send(watch.next().await.map(|lines| lines.lines().count())).await {}
        });
    }
    let (began, mut writes) = (Instant::now(), Vec::new());
    // Each write reaches every watcher before the next is made, so no two share a packet.
    for number in 0..WRITES {
        writes.push(timed(admin.post(MAPS, &config_map(&format!("load-{number}"), number))).await?);
        let mut missing = count;
        while missing > 0 {
            missing = missing.saturating_sub(sightings.recv().await.transpose()?.unwrap_or(0));
        }
    }
    // The watchers stay for as long as somebody listens to them.
    tokio::spawn(async move { while let Some(Ok(_)) = sightings.recv().await {} });
    figures(began.elapsed(), writes)
}
