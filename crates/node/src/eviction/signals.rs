//! What the machine can run short of, and how little is too little. Pure.

use std::collections::BTreeMap;
use std::str::FromStr;

use evenkeel_schema::Quantity;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Signal {
    Memory,
    Disk,
    Inodes,
    Processes,
}

impl Signal {
    pub(crate) const ALL: [Self; 4] = [Self::Memory, Self::Disk, Self::Inodes, Self::Processes];

    fn name(self) -> &'static str {
        ["memory.available", "nodefs.available", "nodefs.inodesFree", "pid.available"][self as usize]
    }

    pub(super) fn resource(self) -> &'static str {
        ["memory", "ephemeral-storage", "inodes", "pids"][self as usize]
    }

    /// The node's condition that reports it.
    pub(crate) fn condition(self) -> &'static str {
        ["MemoryPressure", "DiskPressure", "DiskPressure", "PIDPressure"][self as usize]
    }

    /// An amount, as people read it.
    pub(super) fn show(self, amount: i64) -> String {
        match self {
            Self::Memory | Self::Disk if amount >= 10 << 20 => format!("{}Mi", amount >> 20),
            Self::Memory | Self::Disk if amount > 0 => format!("{}Ki", amount >> 10),
            _ => amount.to_string(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reading {
    pub(crate) available: i64,
    pub(crate) capacity: i64,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
enum Threshold {
    Amount(i64),
    /// In ten thousandths of the capacity.
    Share(i64),
}

/// The thresholds that the user has set, as in `memory.available<500Mi,nodefs.available<10%`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Thresholds(BTreeMap<Signal, Threshold>);

#[derive(Debug, thiserror::Error)]
pub enum ThresholdError {
    #[error("{0:?} must be one of {signals}, then `<` and an amount", signals = Signal::ALL.map(Signal::name).join(", "))]
    Signal(String),
    #[error("{0:?} is neither a quantity such as 500Mi nor a percentage")]
    Amount(String),
}

impl FromStr for Thresholds {
    type Err = ThresholdError;

    fn from_str(text: &str) -> Result<Self, ThresholdError> {
        let rule = |rule: &str| {
            let (name, amount) = rule.split_once('<').unwrap_or_default();
            let signal = Signal::ALL.into_iter().find(|signal| signal.name() == name);
            let signal = signal.ok_or_else(|| ThresholdError::Signal(rule.into()))?;
            let number = |text| Quantity::parse(text).ok().filter(|number| !number.is_negative());
            let threshold = match amount.strip_suffix('%') {
                Some(percent) => {
                    number(percent).map(|it| it.milli() / 10).filter(|it| *it <= 10_000).map(Threshold::Share)
                }
                None => number(amount).map(|it| Threshold::Amount(it.whole())),
            };
            Ok((signal, threshold.ok_or_else(|| ThresholdError::Amount(amount.into()))?))
        };
        text.split(',').map(str::trim).filter(|rule| !rule.is_empty()).map(rule).collect::<Result<_, _>>().map(Self)
    }
}

impl Thresholds {
    /// With less than this available, the node is under pressure.
    pub(crate) fn least(&self, signal: Signal, capacity: i64) -> i64 {
        match (self.0.get(&signal), signal) {
            (Some(Threshold::Amount(amount)), _) => *amount,
            (Some(Threshold::Share(share)), _) => {
                (i128::from(capacity) * i128::from(*share) / 10_000).try_into().unwrap_or(capacity)
            }
            (None, Signal::Memory) => 100 << 20,
            // A share alone would count a large disk as full with many gigabytes to spare.
            (None, Signal::Disk) => (capacity / 10).min(1 << 30),
            (None, Signal::Inodes) => (capacity / 20).min(50_000),
            (None, Signal::Processes) => capacity / 20,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_replaces_only_the_defaults_that_it_names() {
        let large = 1 << 40;
        for (text, capacity, expected) in [
            ("", large, Ok([100 << 20, 1 << 30, 50_000, large / 20])),
            ("", 1000, Ok([100 << 20, 100, 50, 50])),
            ("memory.available<1Ki, nodefs.available<12.5%,pid.available<0", 1000, Ok([1024, 125, 50, 0])),
            ("nodefs.inodesFree<100%", 1001, Ok([100 << 20, 100, 1001, 50])),
            ("memory.available>1Gi", 0, Err("must be one of memory.available, ")),
            ("imagefs.available<1Gi", 0, Err("must be one of")),
            ("memory.available<101%", 0, Err("neither a quantity")),
            ("memory.available<-1", 0, Err("neither a quantity")),
        ] {
            match (text.parse::<Thresholds>(), expected) {
                (Ok(found), Ok(expected)) => assert_eq!(Signal::ALL.map(|it| found.least(it, capacity)), expected),
                (Err(error), Err(part)) => assert!(error.to_string().contains(part), "{error}"),
                (found, _) => panic!("{text}: {found:?}"),
            }
        }
    }
}
