//! The keys in etcd, and reading or replacing all of them.
//!
//! | Below `/evenkeel/` | Holds |
//! |---|---|
//! | `meta` | The format, the cluster's identity, and our revision at this key's own |
//! | `o/COLLECTION/KEY` | A sealed value |
//! | `d/COLLECTION` | Nothing: it is written with each deletion, so that the collection's latest revision is known |
//! | `t/NAME` | Nothing: it is written when that turn is taken |
//! | `fence` | Nothing: a write that was composed before its revision is refused |
//! | `head` | The latest write's identity and, for a deletion, the last value |
//!
//! Every change writes `head`. So its revision says how far a mirror must have come, which a watch's progress
//! notifications can't be trusted to in etcd 3.4.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Etcd;
use super::client::Client;
use super::wire::{self, Compare, Found, KeyValue, Operation, Range, Txn, Verdict};
use crate::seal::KEYS;
use crate::state::{FIRST_REVISION, Loader, Row, State};
use crate::{Config, OpenError, Record, Revision};

pub(super) const ALL: &str = "/evenkeel/";
pub(super) const META: &str = "/evenkeel/meta";
pub(super) const FENCE: &str = "/evenkeel/fence";
pub(super) const HEAD: &str = "/evenkeel/head";
const OBJECTS: &str = "/evenkeel/o/";
const DELETIONS: &str = "/evenkeel/d/";
const TURNS: &str = "/evenkeel/t/";

const FORMAT: u32 = 1;
const RESTORING: &str = "restoring";
const PATIENCE: Duration = Duration::from_secs(15);
const SILENCE: Duration = Duration::from_millis(1500);
const PAGE: i64 = 500;
/// Within etcd's defaults of 128 operations and 1.5 MiB.
const BATCH: (usize, usize) = (100, 1 << 20);

pub(super) enum Key<'k> {
    Object(&'k str, &'k str),
    Deletion(&'k str),
    Turn(&'k str),
    Other(&'k str),
}

impl<'k> Key<'k> {
    pub(super) fn parse(key: &'k [u8]) -> Self {
        let key = str::from_utf8(key).unwrap_or_default();
        let object = key
            .strip_prefix(OBJECTS)
            .and_then(|rest| rest.split_once('/'))
            .map(|(collection, key)| Self::Object(collection, key));
        object
            .or(key.strip_prefix(DELETIONS).map(Self::Deletion))
            .or(key.strip_prefix(TURNS).map(Self::Turn))
            .unwrap_or(Self::Other(key))
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self::Object(collection, key) => format!("{OBJECTS}{collection}/{key}"),
            Self::Deletion(collection) => format!("{DELETIONS}{collection}"),
            Self::Turn(name) => format!("{TURNS}{name}"),
            Self::Other(key) => (*key).into(),
        }
    }
}

/// One moment, by both counts. Ours needn't be etcd's, so that a restore can move it forward.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Origin {
    ours: Revision,
    pub(super) theirs: i64,
}

impl Origin {
    pub(super) fn ours(self, theirs: i64) -> Revision {
        self.ours.saturating_add_signed(theirs.saturating_sub(self.theirs))
    }

    pub(super) fn theirs(self, ours: Revision) -> i64 {
        self.theirs.saturating_add(ours.cast_signed().saturating_sub(self.ours.cast_signed()))
    }

    fn read(meta: &KeyValue, config: &Config) -> Result<Self, OpenError> {
        let (text, broken) =
            (String::from_utf8_lossy(&meta.value), || OpenError::Broken(format!("{META} can't be read")));
        match text.split(' ').collect::<Vec<_>>()[..] {
            [RESTORING] => Err(OpenError::Unfinished),
            [format, ..]
                if let Ok(found) = format.parse()
                    && found > FORMAT =>
            {
                Err(OpenError::Newer { found, known: FORMAT })
            }
            [_, identity, _] if identity != config.identity => Err(OpenError::Foreign),
            [_, _, ours] => Ok(Self { ours: ours.parse().map_err(|_| broken())?, theirs: meta.modified }),
            _ => Err(broken()),
        }
    }
}

fn begin(config: &Config, revision: Revision) -> Vec<Operation> {
    vec![Operation::put(META, format!("{FORMAT} {} {revision}", config.identity)), Operation::put(HEAD, "")]
}

async fn ask<R: prost::Message + Default>(
    client: &Client,
    path: &str,
    request: &impl prost::Message,
) -> Result<R, OpenError> {
    Ok(client.ask(path, request, Instant::now() + PATIENCE).await?)
}

/// Whether anything of ours is there.
pub(super) async fn is_used(client: &Client) -> Result<bool, OpenError> {
    Ok(!ask::<Found>(client, wire::RANGE, &Range { limit: 1, ..Range::under(ALL) }).await?.pairs.is_empty())
}

pub(super) async fn is_busy(client: &Client) -> Result<bool, OpenError> {
    let head = async || {
        ask::<Found>(client, wire::RANGE, &Range::of(HEAD)).await.map(|it| it.pairs.first().map(|it| it.modified))
    };
    let before = head().await?;
    tokio::time::sleep(SILENCE).await;
    Ok(head().await? != before)
}

/// No key has the revision -1.
pub(super) async fn admits(client: &Client, bytes: usize) -> Result<(), OpenError> {
    let txn =
        Txn { compare: vec![Compare::modified_at(META, -1)], success: vec![Operation::put(HEAD, vec![0; bytes])] };
    ask::<Verdict>(client, wire::TXN, &txn).await.map(drop)
}

pub(super) async fn load<D>(client: &Client, config: &Config) -> Result<(State<D>, Origin), OpenError> {
    if config.may_create && !is_used(client).await? {
        let txn = Txn { compare: vec![Compare::modified_at(META, 0)], success: begin(config, FIRST_REVISION) };
        ask::<Verdict>(client, wire::TXN, &txn).await?;
    }
    let (state, origin, damaged) = read(client, config).await?;
    for row in &damaged {
        let key = Key::Object(&row.collection, &row.key).text();
        let success = vec![
            Operation::delete(Range::of(&key)),
            Operation::put(&Key::Deletion(&row.collection).text(), ""),
            Operation::put(HEAD, ""),
        ];
        ask::<Verdict>(
            client,
            wire::TXN,
            &Txn { compare: vec![Compare::modified_at(&key, origin.theirs(row.revision))], success },
        )
        .await?;
    }
    if damaged.is_empty() {
        return Ok((state, origin));
    }
    read(client, &Config { set_aside: None, ..config.clone() }).await.map(|(state, origin, _)| (state, origin))
}

async fn read<D>(client: &Client, config: &Config) -> Result<(State<D>, Origin, Vec<Row>), OpenError> {
    let found: Found = ask(client, wire::RANGE, &Range::of(META)).await?;
    let (origin, revision) =
        (Origin::read(found.pairs.first().ok_or(OpenError::Missing)?, config)?, found.header.revision);
    let mut loader = Loader::new(config, origin.ours);
    let mut keys =
        ask::<Found>(client, wire::RANGE, &Range { revision, ..Range::under(&Key::Object(KEYS, "").text()) })
            .await?
            .pairs;
    keys.sort_by_key(|pair| pair.modified);
    keys.into_iter().for_each(|pair| add(&mut loader, origin, pair));
    let mut range = Range { limit: PAGE, revision, ..Range::under(ALL) };
    loop {
        let Found { pairs, more, .. } = ask(client, wire::RANGE, &range).await?;
        range.key = pairs.last().map(|last| [&last.key[..], &[0]].concat()).unwrap_or_default();
        let rest = pairs.into_iter().filter(|pair| !matches!(Key::parse(&pair.key), Key::Object(KEYS, _)));
        rest.for_each(|pair| add(&mut loader, origin, pair));
        if !more || range.key.is_empty() {
            return loader.finish(config.set_aside.as_deref()).map(|(state, damaged)| (state, origin, damaged));
        }
    }
}

fn add<D>(loader: &mut Loader<D>, origin: Origin, pair: KeyValue) {
    let revision = origin.ours(pair.modified);
    loader.state.revision = loader.state.revision.max(revision);
    match Key::parse(&pair.key) {
        Key::Object(collection, key) => {
            loader.add(Row { collection: collection.into(), key: key.into(), revision, sealed: pair.value })
        }
        Key::Deletion(collection) => loader.state.collection(&collection.into()).reach(revision),
        Key::Turn(name) => _ = loader.state.turns.insert(Arc::from(name), revision),
        Key::Other(_) => {}
    }
}

/// From its first step on, no server can write, and none opens the store until its last.
pub(crate) async fn replace(
    etcd: &Etcd,
    config: &Config,
    records: &[Record],
    revision: Revision,
) -> Result<(), OpenError> {
    let (client, state) = (Client::new(etcd), State::<()>::new(config, revision));
    let mut clearing = Vec::from([OBJECTS, DELETIONS, TURNS].map(|prefix| Operation::delete(Range::under(prefix))));
    clearing.push(Operation::put(META, RESTORING));
    let begun: Verdict = ask(&client, wire::TXN, &Txn { compare: Vec::new(), success: clearing }).await?;
    let send = async |success: Vec<Operation>| {
        let txn = Txn { compare: vec![Compare::modified_at(META, begun.header.revision)], success };
        if ask::<Verdict>(&client, wire::TXN, &txn).await?.succeeded { Ok(()) } else { Err(OpenError::Unfinished) }
    };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for (collection, key, value) in records {
        if batch.len() >= BATCH.0 || (bytes > 0 && bytes + value.len() > BATCH.1) {
            send(std::mem::take(&mut batch)).await?;
            bytes = 0;
        }
        bytes += value.len();
        batch.push(Operation::put(&Key::Object(collection, key).text(), state.seal(collection, key, value)?.0));
    }
    send(batch).await?;
    send(begin(config, revision)).await
}

pub(super) async fn remove(client: &Client, config: &Config) -> Result<(), OpenError> {
    let Some(meta) = ask::<Found>(client, wire::RANGE, &Range::of(META)).await?.pairs.pop() else { return Ok(()) };
    let txn = Txn {
        compare: vec![Compare::modified_at(META, Origin::read(&meta, config)?.theirs)],
        success: vec![Operation::delete(Range::under(ALL))],
    };
    ask::<Verdict>(client, wire::TXN, &txn).await.map(drop)
}

pub(super) async fn copy_to(client: &Client, prefix: &str) -> Result<(), OpenError> {
    let mut range = Range { limit: PAGE, ..Range::under(ALL) };
    loop {
        let Found { pairs, more, header } = ask(client, wire::RANGE, &range).await?;
        range.key = pairs.last().map(|last| [&last.key[..], &[0]].concat()).unwrap_or_default();
        range.revision = if range.revision == 0 { header.revision } else { range.revision };
        let copy = |KeyValue { key, value, .. }| {
            let put = Operation::put(&String::from_utf8_lossy(&key).replacen(ALL, prefix, 1), value);
            async { ask::<Verdict>(client, wire::TXN, &Txn { compare: Vec::new(), success: vec![put] }).await }
        };
        futures::future::try_join_all(pairs.into_iter().map(copy)).await?;
        if !more || range.key.is_empty() {
            return Ok(());
        }
    }
}
