//! An event that a plan asks for.

use evenkeel_cluster::{Recorder, Typed, reference};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    is_warning: bool,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl Note {
    pub(crate) fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason: reason.into(), message: message.into() }
    }

    pub(crate) fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }
}

pub(crate) fn record<K: Typed>(events: &Recorder, about: &K, notes: &[Note]) {
    for Note { is_warning, reason, message } in notes {
        if *is_warning {
            events.warning(reference(about), reason, message);
        } else {
            events.normal(reference(about), reason, message);
        }
    }
}
