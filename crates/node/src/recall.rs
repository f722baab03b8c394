//! What lets a new process of the node probe and restart its running pods while the API is away.
//!
//! It is kept on the tmpfs, beside the pods' Secret volumes, and so doesn't outlast the sandboxes that it is about. A
//! failure to write it costs only this help.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::Context;
use crate::layout::write_file;
use crate::pod::{PodExt, Scope};
use crate::statics;

const POD: &str = "pod.json";

type Env = BTreeMap<String, String>;

/// The version of a pod that was written last.
#[derive(Default)]
pub(crate) struct Kept(Weak<Pod>);

impl Kept {
    /// Only for a pod whose sandbox and volumes are ready.
    pub(crate) fn update(&mut self, scope: &Scope) {
        if !std::ptr::eq(self.0.as_ptr(), &*scope.pod) {
            self.0 = Arc::downgrade(&scope.pod);
            write(scope, &scope.folders().memory.join(POD), &*scope.pod);
        }
    }
}

pub(crate) fn pods(context: &Context) -> Vec<Pod> {
    context.layout.pod_uids().iter().filter_map(|uid| read(&context.layout.pod(uid).memory.join(POD))).collect()
}

/// Whether an earlier process has set the pod's volumes up.
pub(crate) fn has_volumes(scope: &Scope) -> bool {
    scope.folders().memory.join(POD).exists()
}

pub(crate) fn keep_env(scope: &Scope, container: &str, env: &Env) {
    write(scope, &env_file(scope, container), env);
}

/// The environment of the container's last start.
pub(crate) fn env(scope: &Scope, container: &str) -> Option<Env> {
    read(&env_file(scope, container))
}

fn env_file(scope: &Scope, container: &str) -> PathBuf {
    scope.folders().memory.join(format!("env-{container}.json"))
}

fn write(scope: &Scope, path: &Path, value: &impl Serialize) {
    if scope.context.config.is_remote
        && !statics::is_static(scope.pod.uid())
        && let Err(error) = write_file(path, &serde_json::to_vec(value).unwrap_or_default(), 0o600)
    {
        tracing::warn!(%error, "should the node restart while the server is away, this pod will wait for it");
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}
