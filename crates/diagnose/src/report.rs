//! The outcome of a diagnosis, as `-o json` prints it.

use jiff::Timestamp;
use serde::Serialize;

use crate::{Cause, Stage};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// No cause was found, and nothing that should have answered was silent.
    pub healthy: bool,
    /// The root cause first.
    pub causes: Vec<Cause>,
    pub subject: String,
    pub chain: Vec<Link>,
    pub unchecked: Vec<Unchecked>,
    /// Oldest first.
    pub timeline: Vec<Moment>,
}

/// One stage of the path.
#[derive(Clone, Debug, Serialize)]
pub struct Link {
    pub stage: Stage,
    pub standing: Standing,
    pub detail: String,
}

/// The later, the more it matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Working,
    /// On its way, as in a rollout.
    Waiting,
    Unchecked,
    Broken,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unchecked {
    pub what: String,
    pub why: String,
    /// It could have been checked, and the answer is unknown without it. Otherwise it is beyond the user's rights, or
    /// what this kind of cluster shows.
    pub essential: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Moment {
    pub time: Timestamp,
    pub object: String,
    pub what: String,
    /// It is the start or the end of an outage, and not just a change.
    pub outage: bool,
}

impl Report {
    /// 0 when healthy, 1 with a cause, 2 when it couldn't look.
    pub fn exit_code(&self) -> u8 {
        if self.healthy { 0 } else { 1 + u8::from(self.causes.is_empty()) }
    }
}
