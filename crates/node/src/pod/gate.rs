//! Tells the part that enforces network policies which pod holds which address.

use std::fs;
use std::net::Ipv4Addr;

use evenkeel_cluster::Key;
use k8s_openapi::api::core::v1::Pod;

use super::sandbox::Sandbox;
use super::{PodExt, Scope};
use crate::context::Context;
use crate::fault::Fault;
use crate::layout::write_file;
use crate::{Error, statics};

/// The pod that a sandbox was made for. A new process may not find it in the API, and must still know its labels.
const HOLDER: &str = "holder.json";

pub(crate) fn adopt(context: &Context) {
    let Some(gate) = &context.config.gate else { return };
    let holder = |uid: &String| {
        let folders = context.layout.pod(uid);
        let address = Sandbox::find(&folders)?.own_address()?;
        Some((address, serde_json::from_slice::<Pod>(&fs::read(folders.memory.join(HOLDER)).ok()?).ok()?))
    };
    gate.adopt(&context.layout.pod_uids().iter().filter_map(holder).collect::<Vec<_>>());
}

pub(super) async fn admit(scope: &Scope, address: Ipv4Addr) -> Result<(), Fault> {
    let Some(gate) = &scope.context.config.gate else { return Ok(()) };
    let admitted = gate.admit(address, &scope.pod, statics::is_static(scope.pod.uid())).await.map_err(Fault::Shut);
    // The usual cause is that the API is away, and then nobody sees the pod's event.
    admitted.inspect_err(|fault| tracing::warn!(pod = %Key::of(&scope.pod.metadata), "{fault}"))
}

/// Must come before the sandbox's own record.
pub(super) fn record(scope: &Scope) -> Result<(), Error> {
    write_file(&scope.folders().memory.join(HOLDER), serde_json::json!(*scope.pod).to_string().as_bytes(), 0o600)
}

/// Must come before the address is given back.
pub(super) fn dismiss(context: &Context, address: Ipv4Addr) {
    context.config.gate.iter().for_each(|gate| gate.dismiss(address));
}
