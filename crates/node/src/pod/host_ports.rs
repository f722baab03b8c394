//! Keeps the kernel's host ports in step with the sandboxes' records.

use std::net::{Ipv4Addr, SocketAddrV4};

use evenkeel_netfilter::host_ports::{self, Mapping};
use k8s_openapi::api::core::v1::{ContainerPort, Pod};
use serde::{Deserialize, Serialize};

use super::sandbox::Sandbox;
use super::state::Role;
use super::{PodExt, Scope};
use crate::Error;
use crate::context::Context;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Port {
    host: SocketAddrV4,
    /// By its number in an IP header.
    protocol: u8,
    container: u16,
}

/// A pod on the machine's network listens there itself.
pub(super) fn of(pod: &Pod) -> Vec<Port> {
    let port = |port: &ContainerPort| {
        let address = port.host_ip.as_deref().filter(|address| !["", "::"].contains(address));
        let address = address.map_or(Some(Ipv4Addr::UNSPECIFIED), |address| address.parse().ok())?;
        let protocol = match port.protocol.as_deref() {
            Some("UDP") => 17,
            Some("SCTP") => 132,
            _ => 6,
        };
        let host = SocketAddrV4::new(address, port.host_port.filter(|port| *port != 0)?.try_into().ok()?);
        Some(Port { host, protocol, container: port.container_port.try_into().ok()? })
    };
    let lasting = pod.containers().zip(pod.roles()).filter(|(_, role)| *role != Role::Init && !pod.on_host_network());
    lasting.flat_map(|(spec, _)| spec.ports.iter().flatten()).filter_map(port).collect()
}

fn mappings(sandbox: &Sandbox) -> impl Iterator<Item = Mapping> {
    let to = |port| SocketAddrV4::new(sandbox.address, port);
    sandbox.ports.iter().map(move |port| Mapping { from: port.host, protocol: port.protocol, to: to(port.container) })
}

/// Opens or closes a sandbox's ports, and has `record` write that down before any other pod's are touched.
pub(super) fn with(
    context: &Context,
    uid: &str,
    sandbox: &Sandbox,
    open: bool,
    record: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    if sandbox.ports.is_empty() {
        return record();
    }
    let _alone = context.host_ports.lock();
    let (all, changed) = (recorded(context, uid, open.then_some(sandbox)), Vec::from_iter(mappings(sandbox)));
    host_ports::set(&all, &changed, context.config.dns_address)?;
    record()
}

/// Every sandbox's ports, with those of `instead` in place of the pod `uid`'s.
fn recorded(context: &Context, uid: &str, instead: Option<&Sandbox>) -> Vec<Mapping> {
    let others = context.layout.pod_uids().into_iter().filter(|other| other != uid);
    let mut all: Vec<_> = others.filter_map(|other| Sandbox::find(&context.layout.pod(&other))).collect();
    all.extend(instead.cloned());
    // A pod that was deleted by force may still hold the port of its successor.
    all.sort_by(|one, other| one.id.cmp(&other.id));
    all.iter().flat_map(mappings).collect()
}

/// Writes the kernel's table anew, from the records.
pub(super) fn rewrite(context: &Context) -> Result<(), Error> {
    let _alone = context.host_ports.lock();
    Ok(host_ports::rewrite(&recorded(context, "", None), context.config.dns_address)?)
}

/// For after pods have been given new links.
pub(super) fn reopen(context: &Context) -> Result<(), Error> {
    Ok(recorded(context, "", None).iter().try_for_each(host_ports::admit_loopback)?)
}

/// Opens an adopted sandbox's ports again, in case another program has flushed the rules meanwhile.
pub(super) async fn restore(scope: &Scope, sandbox: &Sandbox) {
    if sandbox.ports.is_empty() {
        return;
    }
    let (scope, sandbox) = (scope.clone(), sandbox.clone());
    let restore = move || {
        if let Err(error) = with(&scope.context, scope.pod.uid(), &sandbox, true, || Ok(())) {
            scope.warning("FailedHostPort", error.to_string());
        }
    };
    let _ = tokio::task::spawn_blocking(restore).await;
}
