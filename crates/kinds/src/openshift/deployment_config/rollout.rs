//! A rollout is a ReplicationController `NAME-VERSION`. Its annotations say how it is going, and tell its story.

use evenkeel_schema::time;
use jiff::Timestamp;

/// A label and an annotation.
pub const CONFIG_NAME: &str = "openshift.io/deployment-config.name";
pub const VERSION: &str = "openshift.io/deployment-config.latest-version";
/// The DeploymentConfig as it was when the rollout began.
pub const ENCODED_CONFIG: &str = "openshift.io/encoded-deployment-config";
pub const PHASE: &str = "openshift.io/deployment.phase";
/// Why the rollout began, or why it failed.
pub const REASON: &str = "openshift.io/deployment.status-reason";
pub const CANCELLED: &str = "openshift.io/deployment.cancelled";
/// Lines of a time and a text. They take the place of a deployer pod's log.
pub const STORY: &str = "evenkeel.io/rollout-log";

/// The label that gives a pod the name of its rollout.
pub const POD_LABEL: &str = "deployment";

/// Beyond this size, a story leaves out its indented lines. The others are few.
const MAX_DETAILED_BYTES: usize = 16 << 10;
const HOOK_STARTS: &str = ": Running hook pod ...";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    New,
    Running,
    Complete,
    Failed,
}

impl Phase {
    pub fn of(annotation: &str) -> Self {
        [Self::Running, Self::Complete, Self::Failed]
            .into_iter()
            .find(|it| it.name() == annotation)
            .unwrap_or(Self::New)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::New => "New",
            Self::Running => "Running",
            Self::Complete => "Complete",
            Self::Failed => "Failed",
        }
    }

    pub fn is_over(self) -> bool {
        matches!(self, Self::Complete | Self::Failed)
    }
}

pub fn name(config: &str, version: i64) -> String {
    format!("{config}-{version}")
}

/// `hook` is `pre`, `mid` or `post`.
pub fn hook_pod_name(rollout: &str, hook: &str) -> String {
    format!("{rollout}-hook-{hook}")
}

/// The line after which the hook's own output belongs.
pub fn hook_line(hook: &str) -> String {
    format!("--> {hook}{HOOK_STARTS}")
}

/// Undoes [`hook_line`].
pub fn hook_in(line: &str) -> Option<&str> {
    line.strip_prefix("--> ")?.strip_suffix(HOOK_STARTS)
}

/// A story only grows, so that a reader can keep its place.
pub fn tell(story: &mut String, now: Timestamp, line: &str) {
    if story.len() < MAX_DETAILED_BYTES || !line.starts_with(' ') {
        story.extend([&time::format(now), " ", &line.replace('\n', " "), "\n"]);
    }
}

pub fn lines(story: &str) -> impl Iterator<Item = (Timestamp, &str)> {
    story.lines().filter_map(|line| line.split_once(' ')).filter_map(|(when, text)| Some((time::parse(when)?, text)))
}
