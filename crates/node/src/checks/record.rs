//! A check's status, which changes only when its outcome does. No I/O.

use std::time::Duration;

use evenkeel_kinds::json::Json;
use jiff::Timestamp;
use serde_json::{Value, json};

const MOST_ENTRIES: usize = 10;
const MOST_OUTAGES: usize = 20;

pub(super) struct Try {
    pub(super) at: Timestamp,
    pub(super) latency: Duration,
    pub(super) succeeded: bool,
    pub(super) reason: &'static str,
    pub(super) message: String,
}

pub(super) struct Record {
    pub(super) status: Value,
    /// The API doesn't have this status yet.
    pub(super) is_unsaved: bool,
    /// A failure that a second must confirm: one packet may be lost, and a part may be restarting.
    suspicion: Option<Value>,
}

impl Record {
    pub(super) fn resuming(status: Value) -> Self {
        Self { status, is_unsaved: false, suspicion: None }
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.suspicion.is_some() || self.reachable() == "False"
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.reachable() == "Unknown"
    }

    pub(super) fn add(&mut self, Try { at, latency, succeeded, reason, message }: Try) {
        let latency = format!("{:.3}ms", latency.as_secs_f64() * 1000.0);
        let entry = json!({"time": at, "success": succeeded, "reason": reason, "message": message, "latency": latency});
        match (succeeded, self.reachable() == if succeeded { "True" } else { "False" }, self.suspicion.take()) {
            (_, true, _) => {}
            (true, ..) => {
                self.end_outage(at, Some(&entry));
                self.prepend("successes", entry, MOST_ENTRIES);
                self.conclude("True", "TCPConnectSuccess", &message, at);
            }
            (false, _, None) => self.suspicion = Some(entry),
            (false, _, Some(first)) => {
                let outage = json!({"start": first["time"], "startLogs": [entry, first], "message": first["message"]});
                self.prepend("outages", outage, MOST_OUTAGES);
                self.prepend("failures", first, MOST_ENTRIES);
                self.conclude("False", reason, &message, at);
            }
        }
    }

    /// The check can't be run.
    pub(super) fn suspend(&mut self, reason: &str, message: &str, at: Timestamp) {
        if self.status["conditions"][0]["reason"] != reason {
            self.end_outage(at, None);
            self.conclude("Unknown", reason, message, at);
        }
    }

    fn reachable(&self) -> &str {
        self.status["conditions"][0]["status"].text()
    }

    fn end_outage(&mut self, at: Timestamp, entry: Option<&Value>) {
        if let Some(outage) = self.status.pointer_mut("/outages/0").filter(|outage| outage["end"].is_null()) {
            outage.set("end", json!(at));
            outage.set("endLogs", entry.map(|entry| json!([entry])));
        }
    }

    fn prepend(&mut self, list: &str, item: Value, most: usize) {
        let all: Value = [item].into_iter().chain(self.status[list].items().iter().cloned()).take(most).collect();
        self.status.set(list, all);
    }

    fn conclude(&mut self, status: &str, reason: &str, message: &str, at: Timestamp) {
        let condition = json!({"type": "Reachable", "status": status, "reason": reason, "message": message, "lastTransitionTime": at});
        self.status.set("conditions", json!([condition]));
        self.is_unsaved = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One try a second. Returns the writes, and each outage's start and end. A `|` is a restart of the node.
    fn replay(tries: &str) -> (usize, Vec<(i64, Option<i64>)>) {
        let (mut record, mut writes) = (Record::resuming(Value::Null), 0);
        for (second, sign) in (0..).zip(tries.chars()) {
            let at = Timestamp::from_second(second).unwrap();
            match sign {
                '|' => record = Record::resuming(record.status),
                '?' => record.suspend("PodNotRunning", "", at),
                _ => record.add(Try {
                    at,
                    latency: Duration::ZERO,
                    succeeded: sign == '+',
                    reason: "R",
                    message: String::new(),
                }),
            }
            writes += usize::from(std::mem::take(&mut record.is_unsaved));
        }
        let second = |time: &Value| Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second());
        (
            writes,
            record.status["outages"]
                .items()
                .iter()
                .map(|it| (second(&it["start"]).unwrap(), second(&it["end"])))
                .collect(),
        )
    }

    #[test]
    fn only_a_change_is_written_and_outages_have_their_ends() {
        for (tries, writes, outages) in [
            ("++++|+++", 1, &[][..]),
            ("+-+-+", 1, &[]),
            ("+-----", 2, &[(1, None)]),
            ("+---|--++", 3, &[(1, Some(7))]),
            ("--+--+", 4, &[(3, Some(5)), (0, Some(2))]),
            ("+--???+", 4, &[(1, Some(3))]),
        ] {
            assert_eq!(replay(tries), (writes, outages.to_vec()), "{tries}");
        }
        assert_eq!(replay(&"--+".repeat(100)).1.len(), MOST_OUTAGES);
    }
}
