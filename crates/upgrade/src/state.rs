//! Where the cluster stands, what each machine is therefore to do, and what each says of itself.
//!
//! Two versions read and write all of this side by side. So a type may gain only fields that have a default.

use evenkeel_images::Digest;
use evenkeel_kinds::openshift::{self, config};
use jiff::Timestamp;
use semver::Version;
use serde::{Deserialize, Serialize};

/// The ConfigMap that holds the [`State`]. Only administrators can write it, so nodes can obey it.
pub const MAP: (&str, &str) = (config::NAMESPACE, "upgrade");
pub const KEY: &str = "state.json";
/// The annotation of a Node that holds its [`Report`].
pub const REPORT: &str = "evenkeel.io/release";
/// What an imported release is called. The domain is one that can never be a registry's.
pub const IMPORTED: &str = "evenkeel.invalid/release";
const INSTALLED: &str = "evenkeel.invalid/installed";
/// Each machine makes this image from its own binary.
pub const CANARY: &str = "evenkeel.invalid/canary:latest";
pub const CANARY_PORT: u16 = 8080;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub version: Version,
    pub repository: String,
    /// Tells it from all others.
    pub digest: Digest,
    pub data_format: u64,
}

impl Release {
    /// A binary that somebody has put on the machine. Two of one version count as the same.
    pub fn installed(version: Version, data_format: u64) -> Self {
        Self { digest: Digest::of(version.to_string().as_bytes()), repository: INSTALLED.into(), version, data_format }
    }

    pub fn is_installed(&self) -> bool {
        self.repository == INSTALLED
    }

    pub fn is(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    pub fn image(&self) -> String {
        format!("{}@{}", self.repository, self.digest)
    }

    /// As ClusterVersion has it.
    pub fn shown(&self) -> String {
        openshift::version_with(&self.version.to_string())
    }
}

/// `spec.desiredUpdate`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wish {
    pub version: String,
    pub image: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// It changes only with an upgrade's last step, which lets machines take up its data format.
    pub current: Release,
    /// The generation of ClusterVersion that has been acted on.
    pub handled: i64,
    /// What was asked for to get here. Any other request is withdrawn once it has been handled, so that it can be made again.
    pub granted: Option<Wish>,
    /// The machines that were away when `current` came.
    pub missed: Vec<String>,
    /// Those that have failed to catch up.
    pub given_up: Vec<String>,
    pub attempt: Option<Attempt>,
    /// Why the last attempt failed.
    pub setback: Option<Setback>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub id: String,
    /// `None` if it brings late machines to the current release.
    pub wish: Option<Wish>,
    pub image: String,
    /// Known once it has been examined.
    pub release: Option<Release>,
    pub phase: Phase,
    /// The machine that examines the release, and that the others get it from.
    pub source: String,
    /// In their turns, servers first.
    pub machines: Vec<String>,
    /// How many of those have taken this phase's step.
    pub done: usize,
    /// How long the release took to open a copy of the data.
    pub opening_millis: u64,
    /// It leads to the release before the current one. That is needed most when the cluster is unhealthy, so there is no gate.
    pub is_way_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Phase {
    /// For the cluster to be healthy.
    Waiting,
    /// One server fetches and checks the release, makes a backup, and has the release open a copy of the data.
    Examining,
    /// All get it from that server, and check it for themselves.
    Preparing,
    /// One at a time, each runs its processes from it, under its old supervisor, and passes the gate.
    Switching,
    /// One at a time, the supervisors replace themselves.
    Finishing,
    /// All go back.
    Returning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub reason: String,
    pub message: String,
    pub at: Timestamp,
}

/// What a machine is to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    /// Empty if it has no part in one.
    pub attempt: String,
    pub current: Release,
    pub source: String,
    pub opening_millis: u64,
    pub is_way_back: bool,
    pub step: Step,
}

/// Each from `Prepare` to `Finish` includes those before it, for a machine that has restarted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    Rest,
    Examine(String),
    Prepare(Release),
    /// The machine goes back by itself unless `Run` follows in time.
    Try(Release),
    Run(Release),
    Finish(Release),
    Return,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub supervisor: Release,
    /// `None` while they are being replaced.
    pub processes: Option<Digest>,
    /// The signed releases that it has on disk.
    pub held: Vec<Release>,
    /// What it ran before.
    pub previous: Option<Digest>,
    pub is_server: bool,
    /// With the attempt's id.
    pub outcome: Option<(String, Outcome)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Prepared { release: Release, millis: u64 },
    Failed { reason: String, cause: String },
}

impl Report {
    pub fn is_settled(&self) -> bool {
        self.runs(&self.supervisor)
    }

    pub fn runs(&self, release: &Release) -> bool {
        self.processes.as_ref() == Some(&release.digest)
    }
}

impl Attempt {
    pub fn turn(&self) -> Option<&str> {
        self.machines.get(self.done).map(String::as_str)
    }
}

impl State {
    pub fn new(current: Release) -> Self {
        Self {
            current,
            handled: 0,
            granted: None,
            missed: Vec::new(),
            given_up: Vec::new(),
            attempt: None,
            setback: None,
        }
    }

    /// What the machines are moving to, or are at.
    pub fn target(&self) -> &Release {
        let moving = self.attempt.as_ref().filter(|it| matches!(it.phase, Phase::Switching | Phase::Finishing));
        moving.and_then(|it| it.release.as_ref()).unwrap_or(&self.current)
    }

    pub fn order(&self, machine: &str) -> Order {
        let step = if self.given_up.iter().any(|it| it == machine) { Step::Return } else { Step::Rest };
        let idle = Order {
            attempt: String::new(),
            current: self.current.clone(),
            source: String::new(),
            opening_millis: 0,
            is_way_back: false,
            step,
        };
        let Some((attempt, place)) =
            self.attempt.as_ref().and_then(|it| Some((it, it.machines.iter().position(|it| it == machine)?)))
        else {
            return idle;
        };
        let step = match (attempt.phase, attempt.release.clone()) {
            (Phase::Examining, _) if machine == attempt.source => Step::Examine(attempt.image.clone()),
            (Phase::Returning, _) => Step::Return,
            (Phase::Waiting | Phase::Examining, _) | (_, None) => return idle,
            (Phase::Switching, Some(release)) if place < attempt.done => Step::Run(release),
            (Phase::Switching, Some(release)) if place == attempt.done => Step::Try(release),
            (Phase::Preparing | Phase::Switching, Some(release)) => Step::Prepare(release),
            (Phase::Finishing, Some(release)) if place <= attempt.done => Step::Finish(release),
            (Phase::Finishing, Some(release)) => Step::Run(release),
        };
        Order {
            attempt: attempt.id.clone(),
            source: attempt.source.clone(),
            opening_millis: attempt.opening_millis,
            is_way_back: attempt.is_way_back,
            step,
            ..idle
        }
    }
}

/// Takes the attempt out of the stored ConfigMap, if it has one. An upgrade makes its backup while it is under way, and
/// restoring that must not set it going again.
pub fn at_rest(map: &[u8]) -> Option<Vec<u8>> {
    let mut map: serde_json::Value = serde_json::from_slice(map).ok()?;
    let mut state: State = serde_json::from_str(map["data"][KEY].as_str()?).ok()?;
    state.attempt.take()?;
    map["data"][KEY] = serde_json::to_string(&state).ok()?.into();
    serde_json::to_vec(&map).ok()
}
