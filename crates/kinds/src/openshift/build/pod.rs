//! What the build controller, a node and the builder agree on: the pod that runs a Build.

use serde_json::{Value, json};

use crate::json::Json;

/// No registry can have this domain. The node runs its own builder for a container with exactly this image.
pub const IMAGE: &str = "evenkeel.invalid/builder";
pub const CONTAINER: &str = "build";

/// The variable that holds the Build, as JSON.
pub const BUILD: &str = "BUILD";

pub const SOURCE_SECRET: &str = "/var/run/secrets/openshift.io/source";
/// Each Secret for a registry is in a folder of its name below this.
pub const REGISTRY_SECRETS: &str = "/var/run/secrets/openshift.io/registries";
/// An `emptyDir`, so that what a build writes counts against its pod.
pub const SCRATCH: &str = "/var/scratch";
/// Each of `source.secrets`, and each of `source.configMaps`, is in a folder of its name below these.
pub const SECRETS: &str = "/var/run/secrets/openshift.io/build";
pub const CONFIG_MAPS: &str = "/var/run/configs/openshift.io/build";

/// The command of this program that the node runs in the container, and what else it shows there.
pub const COMMAND: &str = "build-pod";
/// The pod's network namespace, and a folder with its `hosts` and `resolv.conf`.
pub const NETWORK: &str = "/run/pod/network";
pub const NETWORK_FILES: &str = "/run/pod";
/// The registry policy as the build began.
pub const POLICY: &str = "/run/pod/registry-policy.json";
/// Shared by the node's builds, each of which holds a shared lock on it.
pub const CACHE: &str = "/var/cache/builds";
/// Of the machine, read-only: what this program and `ssh` need to run, and whom they trust.
pub const SYSTEM: [&str; 10] = [
    "/bin",
    "/lib",
    "/lib64",
    "/nix",
    "/usr",
    "/etc/ca-certificates",
    "/etc/ld.so.cache",
    "/etc/nsswitch.conf",
    "/etc/pki",
    "/etc/ssl",
];
/// Passed on from the node.
pub const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

pub fn name(build: &str) -> String {
    format!("{build}-build")
}

/// The variable that holds the value of the strategy's `env[index]`, if that has a `valueFrom`.
pub fn variable(index: usize) -> String {
    format!("BUILD_ENV_{index}")
}

/// Whether any container of this pod asks for the builder.
pub fn builds(pod: &Value) -> bool {
    let lists = crate::core::pod::CONTAINER_LISTS.iter();
    lists.flat_map(|list| pod["spec"][list].items()).any(|container| container["image"] == IMAGE)
}

/// How a build ended. It is the container's termination message, and so must fit 4 KiB.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// For a failure, one of OpenShift's words, such as `FetchSourceFailed`.
    pub reason: String,
    pub message: String,
    /// For a failure, the last lines of the log.
    pub log_snippet: String,
    /// Of the manifest that was pushed.
    pub digest: String,
    /// The commit that was built, as a Build's `spec.revision.git` has it, or null.
    pub commit: Value,
    /// As a Build's `status.stages` has them, or null.
    pub stages: Value,
}

impl Outcome {
    pub fn encode(&self) -> String {
        let Self { reason, message, log_snippet, digest, commit, stages } = self;
        json!({
            "reason": reason, "message": message, "logSnippet": log_snippet, "digest": digest, "commit": commit,
            "stages": stages,
        })
        .to_string()
    }

    pub fn decode(text: &str) -> Option<Self> {
        let mut value = serde_json::from_str(text).ok().filter(Value::is_object)?;
        let (commit, stages) = (value.unset("commit"), value.unset("stages"));
        let [reason, message, log_snippet, digest] =
            ["reason", "message", "logSnippet", "digest"].map(|key| value[key].text().to_owned());
        Some(Self { reason, message, log_snippet, digest, commit, stages })
    }
}
