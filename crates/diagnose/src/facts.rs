//! What has been read from the cluster.

use std::collections::BTreeMap;

use evenkeel_evidence::examination::{Look, Seen};
use serde_json::Value;

/// Comes before the reason, where one of the API's health checks fails.
pub(crate) const FAILED_CHECK: &str = "internal server error: ";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// Each by its path.
    List(String),
    /// A list that needs only metadata.
    Names(String),
    Object(String),
    /// An object once more, after the sort of evidence that is named.
    Again(String, &'static str),
    /// What a node has to answer: a log, or a request to a pod.
    Text(String),
    Look(Look),
    /// The addresses of a host, as the user's own machine resolves it, in one text.
    Addresses(String),
}

#[derive(Clone, Debug)]
pub(crate) enum Fact {
    /// In the order of namespaces, then of names.
    List(Vec<Value>),
    Object(Value),
    Text(String),
    Seen(Vec<Seen>),
    /// There is no such object, kind or path.
    Absent,
    Forbidden,
    Failed(String),
}

pub(crate) type Facts = BTreeMap<Need, Fact>;

impl Need {
    pub(crate) fn is_for_a_node(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Look(_))
    }
}
