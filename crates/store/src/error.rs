//! Why the store can't be opened, written or read.

use std::sync::Arc;

use crate::Revision;

const MOST_NAMED: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the store is damaged or can't be read: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("the store is damaged: {0}")]
    Broken(String),
    /// Each as `COLLECTION KEY (WHY)`.
    #[error("the store is damaged, and these objects can't be read: {}", named(.0))]
    Damaged(Vec<String>),
    #[error("the store is encrypted with the key number {0}, which this server doesn't have")]
    NoKey(u32),
    #[error("the store is missing or empty, though this cluster has had one")]
    Missing,
    #[error("this etcd holds another cluster")]
    Foreign,
    #[error("a restore into this etcd has not finished")]
    Unfinished,
    #[error("the store has format {found}, and this version of Evenkeel reads only up to {known}")]
    Newer { found: u32, known: u32 },
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("the store can't use its files or its thread: {0}")]
    Io(#[from] std::io::Error),
}

fn named(all: &[String]) -> String {
    let more = all.len().saturating_sub(MOST_NAMED);
    all[..all.len() - more].join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

/// etcd and TLS tell these apart only in words.
fn remedy(cause: &str) -> &'static str {
    let known = [
        (
            "space exceeded",
            "; run `etcdctl defrag` or raise its --quota-backend-bytes, then run `etcdctl alarm disarm`",
        ),
        ("too large", "; raise its --max-request-bytes"),
        ("larger than max", "; raise its --max-request-bytes"),
        ("invalid peer certificate", "; check --etcd-ca, and the names in etcd's certificate"),
        ("Certificate", "; check --etcd-cert and --etcd-key"),
        ("UnknownCA", "; check --etcd-cert and --etcd-key"),
    ];
    known.into_iter().find(|(words, _)| cause.contains(words)).map_or("", |(_, remedy)| remedy)
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the key is not at the expected revision")]
    Conflict,
    #[error("what the write depended on has changed")]
    Overtaken,
    #[error(
        "the store's disk is full (no space left on device): only deletions and small changes are taken until there is room"
    )]
    Full,
    #[error("the write could not be made durable: {0}")]
    Disk(#[source] Arc<rusqlite::Error>),
    /// A write that fails so may still have been made.
    #[error("etcd can't be reached: {0}{remedy}", remedy = remedy(.0))]
    Unreachable(String),
    #[error("etcd refuses: {0}{remedy}", remedy = remedy(.0))]
    Refused(String),
    #[error("the value can't be encrypted")]
    Cryptography,
    #[error("the store is closed")]
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ReadError {
    #[error("revision {asked} is too old: history starts at {oldest}")]
    Expired { asked: Revision, oldest: Revision },
    #[error("revision {asked} is in the future: the store is at {current}")]
    Future { asked: Revision, current: Revision },
}
