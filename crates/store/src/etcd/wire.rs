//! The few messages of etcd's v3 API that are used, with only the fields that are.

use prost::Message;

pub(super) const RANGE: &str = "/etcdserverpb.KV/Range";
pub(super) const TXN: &str = "/etcdserverpb.KV/Txn";
pub(super) const COMPACT: &str = "/etcdserverpb.KV/Compact";
pub(super) const WATCH: &str = "/etcdserverpb.Watch/Watch";

const EQUAL: i32 = 0;
const LESS: i32 = 2;
const MODIFICATION: i32 = 2;

#[derive(Clone, Message)]
pub(super) struct Header {
    #[prost(int64, tag = "3")]
    pub(super) revision: i64,
}

#[derive(Clone, Message)]
pub(super) struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub(super) modified: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub(super) value: Vec<u8>,
}

/// With only its first two fields, it also asks for a deletion.
#[derive(Clone, Message)]
pub(super) struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub(super) limit: i64,
    #[prost(int64, tag = "4")]
    pub(super) revision: i64,
    #[prost(bool, tag = "8")]
    pub(super) keys_only: bool,
}

#[derive(Clone, Message)]
pub(super) struct Found {
    #[prost(message, required, tag = "1")]
    pub(super) header: Header,
    #[prost(message, repeated, tag = "2")]
    pub(super) pairs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub(super) more: bool,
}

#[derive(Clone, Message)]
pub(super) struct Put {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

/// One of its fields is set.
#[derive(Clone, Message)]
pub(super) struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Range>,
}

#[derive(Clone, Message)]
pub(super) struct Compare {
    #[prost(int32, tag = "1")]
    relation: i32,
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes = "vec", tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "6")]
    modified: Option<i64>,
}

#[derive(Clone, Message)]
pub(super) struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub(super) compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub(super) success: Vec<Operation>,
}

#[derive(Clone, Message)]
pub(super) struct Verdict {
    #[prost(message, required, tag = "1")]
    pub(super) header: Header,
    #[prost(bool, tag = "2")]
    pub(super) succeeded: bool,
}

#[derive(Clone, Message)]
pub(super) struct Compaction {
    #[prost(int64, tag = "1")]
    pub(super) revision: i64,
}

#[derive(Clone, Message)]
pub(super) struct NewWatch {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub(super) start: i64,
}

#[derive(Clone, Message)]
pub(super) struct WatchRequest {
    #[prost(message, required, tag = "1")]
    pub(super) create: NewWatch,
}

#[derive(Clone, Message)]
pub(super) struct Events {
    #[prost(bool, tag = "4")]
    pub(super) canceled: bool,
    #[prost(int64, tag = "5")]
    pub(super) compacted: i64,
    #[prost(message, repeated, tag = "11")]
    pub(super) events: Vec<Event>,
}

#[derive(Clone, Message)]
pub(super) struct Event {
    #[prost(bool, tag = "1")]
    pub(super) is_deletion: bool,
    #[prost(message, required, tag = "2")]
    pub(super) pair: KeyValue,
}

impl Range {
    pub(super) fn of(key: &str) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// `prefix` ends in a slash.
    pub(super) fn under(prefix: &str) -> Self {
        Self { end: format!("{}0", prefix.trim_end_matches('/')).into(), ..Self::of(prefix) }
    }
}

impl Operation {
    pub(super) fn put(key: &str, value: impl Into<Vec<u8>>) -> Self {
        Self { put: Some(Put { key: key.into(), value: value.into() }), delete: None }
    }

    pub(super) fn delete(range: Range) -> Self {
        Self { put: None, delete: Some(range) }
    }
}

/// A key that is absent counts as modified at 0.
impl Compare {
    pub(super) fn modified_at(key: &str, revision: i64) -> Self {
        Self { relation: EQUAL, target: MODIFICATION, key: key.into(), modified: Some(revision) }
    }

    pub(super) fn not_modified_after(key: &str, revision: i64) -> Self {
        Self { relation: LESS, ..Self::modified_at(key, revision.saturating_add(1)) }
    }
}
