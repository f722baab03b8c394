//! What each process says of its parts, and the conditions of a ClusterOperator that follow from all of those.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Where a process POSTs its [`Report`].
pub const PATH: &str = "/evenkeel/parts";
pub const REPORT_EVERY: Duration = Duration::from_secs(5);
/// A process that hasn't reported for this long is silent.
pub const SILENCE: Duration = Duration::from_secs(15);

/// Each has a ClusterOperator and a log of this name.
pub const PARTS: [&str; 12] = [
    API,
    CATALOG,
    CONNECTIVITY,
    CONSOLE,
    CONTROLLERS,
    DNS,
    NETWORK,
    NODE,
    REGISTRY,
    ROUTER,
    SCHEDULER,
    TEMPLATE_BROKER,
];
pub const API: &str = "api";
pub const CATALOG: &str = "catalog";
pub const CONNECTIVITY: &str = "connectivity";
pub const CONSOLE: &str = "console";
pub const CONTROLLERS: &str = "controllers";
pub const DNS: &str = "dns";
pub const NETWORK: &str = "network";
pub const NODE: &str = "node";
pub const REGISTRY: &str = "registry";
pub const ROUTER: &str = "router";
pub const SCHEDULER: &str = "scheduler";
pub const TEMPLATE_BROKER: &str = "template-broker";

/// The reasons of the conditions.
pub const AS_EXPECTED: &str = "AsExpected";
pub const STARTING: &str = "Starting";
pub const FAILING: &str = "Failing";
pub const SILENT: &str = "Silent";
pub const RESTARTED: &str = "Restarted";
pub const NODE_NOT_READY: &str = "NodeNotReady";

/// How many nodes a message speaks of.
const MOST_NAMED: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Believed only from the server's own process. Any other is known by its certificate.
    pub node: String,
    pub parts: Vec<Health>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub part: String,
    pub state: State,
    pub last_restart: Option<Restart>,
    /// Of Evenkeel.
    #[serde(default)]
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Starting,
    Working,
    Failing(String),
    /// The server puts these two in the place of a report.
    Silent,
    NodeNotReady,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    pub at: Timestamp,
    pub cause: String,
    /// The part has yet to show that it keeps running. Its own machine judges that, so no two clocks are compared.
    pub is_recent: bool,
}

#[derive(Debug, PartialEq)]
pub struct Condition {
    pub name: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Health {
    /// The reason, and what to say.
    fn trouble(&self) -> Option<(&'static str, String)> {
        match &self.state {
            State::Failing(cause) => Some((FAILING, format!("it is failing: {cause}"))),
            State::Silent => Some((SILENT, "its process has stopped reporting".into())),
            State::NodeNotReady => Some((NODE_NOT_READY, "the node is not ready".into())),
            State::Starting | State::Working => {
                self.last_restart.as_ref().filter(|it| it.is_recent).map(|it| (RESTARTED, it.to_string()))
            }
        }
    }
}

impl std::fmt::Display for Restart {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "it was restarted at {:.0}, because {}", self.at, self.cause)
    }
}

/// Available, Progressing and Degraded, from a part's health on each node that runs it.
pub fn conditions(instances: &[(&str, Health)]) -> [Condition; 3] {
    let in_state = |state: State| instances.iter().filter(move |(_, health)| health.state == state);
    let condition = |name, holds, reason, message| Condition { name, holds, reason, message };
    let mut troubles: Vec<_> = instances.iter().filter_map(|(node, health)| Some((*node, health.trouble()?))).collect();
    // What is wrong now comes before what was.
    troubles.sort_by_key(|(_, (reason, _))| *reason == RESTARTED);
    let (worst, trouble) = (troubles.first().map(|it| it.1.0), each(troubles.iter().map(|it| (it.0, it.1.1.clone()))));
    let starting = each(in_state(State::Starting).map(|(node, _)| (*node, "it is starting".into())));
    let available = match (in_state(State::Working).count(), worst) {
        (0, Some(reason)) => condition("Available", false, reason, trouble.clone()),
        (0, None) => condition("Available", false, STARTING, starting.clone()),
        _ => condition("Available", true, AS_EXPECTED, String::new()),
    };
    let past = instances.iter().filter_map(|(node, health)| Some((*node, health.last_restart.as_ref()?.to_string())));
    let degraded = match worst {
        Some(reason) => condition("Degraded", true, reason, trouble),
        None => condition("Degraded", false, AS_EXPECTED, each(past)),
    };
    let is_starting = !starting.is_empty();
    let progressing = condition("Progressing", is_starting, if is_starting { STARTING } else { AS_EXPECTED }, starting);
    [available, progressing, degraded]
}

fn each<'a>(all: impl Iterator<Item = (&'a str, String)>) -> String {
    let mut lines: Vec<_> = all.map(|(node, text)| format!("On {node} {text}.")).collect();
    if lines.len() > MOST_NAMED {
        let others = lines.split_off(MOST_NAMED).len();
        lines.push(format!("There are {others} more."));
    }
    lines.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_follow_from_the_reports() {
        let health = |state| Health { part: DNS.into(), state, last_restart: None, version: None };
        let restarted = |is_recent| Health {
            last_restart: Some(Restart { at: Timestamp::UNIX_EPOCH, cause: "it hung".into(), is_recent }),
            ..health(State::Working)
        };
        let (working, failing) = (health(State::Working), health(State::Failing("no socket".into())));
        let restart = "On a it was restarted at 1970-01-01T00:00:00Z, because it hung.";
        let both = format!("On b its process has stopped reporting. {restart}");
        for (all, expected, reason, message) in [
            (vec![working.clone()], [true, false, false], AS_EXPECTED, ""),
            (vec![health(State::Starting)], [false, true, false], AS_EXPECTED, ""),
            (vec![working.clone(), health(State::Starting)], [true, true, false], AS_EXPECTED, ""),
            (vec![failing.clone()], [false, false, true], FAILING, "On a it is failing: no socket."),
            (vec![working, failing], [true, false, true], FAILING, "On b it is failing: no socket."),
            (vec![restarted(true)], [true, false, true], RESTARTED, restart),
            (vec![restarted(false)], [true, false, false], AS_EXPECTED, restart),
            (vec![restarted(true), health(State::Silent)], [true, false, true], SILENT, &both),
        ] {
            let found = conditions(&Vec::from_iter(["a", "b"].into_iter().zip(all)));
            assert_eq!(found.each_ref().map(|it| it.holds), expected, "{found:?}");
            assert_eq!((found[2].reason, &*found[2].message), (reason, message));
        }
    }
}
