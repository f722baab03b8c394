//! What a pod's containers share: namespaces, an address and the files in `/etc`.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use evenkeel_netfilter::pod as network;
use evenkeel_runtime::mounts;
use ipnet::Ipv4Net;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{Scope, dns};
use crate::Error;
use crate::context::{Context, Shared};
use crate::fault::Fault;
use crate::layout::{PodFolders, create_folder, names_in, remove_folder, write_file};

/// Written last: a sandbox without it was never finished.
const RECORD: &str = "sandbox.json";
const RANGE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Sandbox {
    /// Differs each time that the pod gets a new sandbox.
    pub(crate) id: String,
    pub(crate) address: Ipv4Addr,
}

impl Sandbox {
    pub(crate) fn find(folders: &PodFolders) -> Option<Self> {
        serde_json::from_slice(&fs::read(folders.memory.join(RECORD)).ok()?).ok()
    }
}

pub(super) async fn create(scope: Scope) -> Result<Sandbox, Fault> {
    let context = scope.context.clone();
    let range = tokio::time::timeout(RANGE_TIMEOUT, range(&context)).await.map_err(|_| Fault::NoRange)?;
    let former = scope.pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    let address = context.addresses.lock().take(range, former).ok_or(Fault::RangeFull(range))?;
    let built = async { spawn_blocking(move || build(&scope, address)).await? };
    Ok(built.await.inspect_err(|_| context.addresses.lock().release(address))?)
}

async fn range(context: &Context) -> Ipv4Net {
    let mut changes = context.node().await.subscribe();
    loop {
        let node = changes.next().await.new;
        if let Some(range) = node.and_then(|node| node.spec.as_ref()?.pod_cidr.as_ref()?.parse().ok()) {
            return range;
        }
    }
}

fn build(scope: &Scope, address: Ipv4Addr) -> Result<Sandbox, Error> {
    let (pod, config, folders) = (&*scope.pod, &scope.context.config, scope.folders());
    let hostname = dns::hostname(pod, config);
    folders.shared().ensure(&hostname)?;
    create_folder(&folders.disk, 0o700)?;
    let machine = fs::read_to_string(&config.resolv_conf).unwrap_or_default();
    write_file(&folders.hostname(), format!("{hostname}\n").as_bytes(), 0o644)?;
    write_file(&folders.hosts(), dns::hosts(pod, config, address).as_bytes(), 0o644)?;
    write_file(&folders.resolv_conf(), dns::resolv_conf(pod, config, &machine).as_bytes(), 0o644)?;

    // An interrupted attempt may have left a namespace with half a link in it.
    let pin = folders.network_namespace();
    mounts::unmount(&pin)?;
    write_file(&pin, b"", 0o600)?;
    network::in_new_namespace(|| mounts::bind(Path::new("/proc/thread-self/ns/net"), &pin))??;
    network::attach(File::open(&pin).map_err(Error::file("open", &pin))?, address, config.pod_mtu)?;

    let sandbox = Sandbox { id: Timestamp::now().as_nanosecond().to_string(), address };
    write_file(&folders.memory.join(RECORD), serde_json::json!(sandbox).to_string().as_bytes(), 0o600)?;
    Ok(sandbox)
}

/// Removes the sandbox and the volumes, or whatever there is of them. No container may be running.
pub(super) async fn release(context: &Shared, folders: &PodFolders) -> Result<(), Error> {
    let (context, folders) = (context.clone(), folders.clone());
    let release = move || {
        if let Some(Sandbox { address, .. }) = Sandbox::find(&folders) {
            network::detach(address)?;
            // The record goes first, so that a second try can't take the address from its next holder.
            let record = folders.memory.join(RECORD);
            fs::remove_file(&record).map_err(Error::file("remove", &record))?;
            context.addresses.lock().release(address);
        }
        mounts::unmount(&folders.network_namespace())?;
        folders.shared().remove()?;
        let volumes = folders.volumes(false);
        names_in(&volumes).iter().try_for_each(|name| mounts::unmount(&volumes.join(name)))?;
        remove_folder(&folders.memory)?;
        remove_folder(&folders.volumes(true))
    };
    spawn_blocking(release).await?
}
