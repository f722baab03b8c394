//! What a pod's containers share: namespaces, an address and the files in `/etc`.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use evenkeel_cluster::Key;
use evenkeel_netfilter::{Links, pod as network, tunnel};
use evenkeel_runtime::mounts;
use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::api::node::v1::RuntimeClass;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{PodExt, Scope, admission, dns, gate, host_ports};
use crate::container::pause;
use crate::context::{Context, Shared};
use crate::fault::Fault;
use crate::layout::{PodFolders, create_folder, remove_folder, write_file};
use crate::{Error, statics};

/// Written last: a sandbox without it was never finished.
const RECORD: &str = "sandbox.json";
const API_TIMEOUT: Duration = Duration::from_secs(5);
/// The names by which a RuntimeClass means an ordinary container, and so ours.
pub(crate) const HANDLERS: [&str; 3] = ["", "runc", "crun"];

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Sandbox {
    /// Differs each time that the pod gets a new sandbox.
    pub(crate) id: String,
    pub(crate) address: Ipv4Addr,
    /// The address is the machine's.
    #[serde(default)]
    pub(crate) host_network: bool,
    #[serde(default)]
    pub(crate) ports: Vec<host_ports::Port>,
}

impl Sandbox {
    pub(crate) fn find(folders: &PodFolders) -> Option<Self> {
        serde_json::from_slice(&fs::read(folders.memory.join(RECORD)).ok()?).ok()
    }

    /// The address that it holds from the node's range.
    pub(crate) fn own_address(&self) -> Option<Ipv4Addr> {
        (!self.host_network).then_some(self.address)
    }
}

pub(super) async fn create(scope: Scope) -> Result<Sandbox, Fault> {
    let context = scope.context.clone();
    if let Some(class) = scope.pod.spec().runtime_class_name.as_ref().filter(|class| !class.is_empty()) {
        Box::pin(check_handler(&context, class)).await?;
    }
    if scope.pod.on_host_network() {
        return Ok(spawn_blocking(move || build(&scope, context.config.address)).await??);
    }
    let known = fs::read_to_string(context.layout.range()).ok().and_then(|text| text.parse().ok());
    let range = match known.filter(|_| statics::is_static(scope.pod.uid())) {
        Some(range) => range,
        None => tokio::time::timeout(API_TIMEOUT, range(&context)).await.map_err(|_| Fault::NoRange)?,
    };
    if known != Some(range) {
        write_file(&context.layout.range(), range.to_string().as_bytes(), 0o600)?;
    }
    let former = scope.pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    let address = context.addresses.lock().take(range, former).ok_or(Fault::RangeFull(range))?;
    let built = async {
        gate::admit(&scope, address).await?;
        Ok(spawn_blocking(move || build(&scope, address)).await??)
    };
    built.await.inspect_err(|_| {
        gate::dismiss(&context, address);
        context.addresses.lock().put_back(address);
    })
}

async fn check_handler(context: &Context, class: &str) -> Result<(), Fault> {
    let (api, kind) = (context.cluster.api::<RuntimeClass>(), "RuntimeClass");
    let read = async { api.get(&Key::global(class)).await?.map(|reply| reply.decode::<RuntimeClass>()).transpose() };
    match tokio::time::timeout(API_TIMEOUT, read).await {
        Ok(Ok(Some(found))) if HANDLERS.contains(&&*found.handler) => Ok(()),
        Ok(Ok(Some(found))) => Err(Fault::Handler { class: class.into(), handler: found.handler }),
        Ok(Ok(None)) => Err(Fault::MissingObject { kind, name: class.into() }),
        _ => Err(Fault::Unreadable { kind, name: class.into() }),
    }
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
    let host_network = pod.on_host_network();
    let hosts = host_network.then(|| fs::read_to_string("/etc/hosts").unwrap_or_default());
    write_file(&folders.hosts(), dns::hosts(pod, config, address, hosts.as_deref()).as_bytes(), 0o644)?;
    write_file(&folders.resolv_conf(), dns::resolv_conf(pod, config, &machine).as_bytes(), 0o644)?;

    // An interrupted attempt may have left a namespace with half a link in it.
    let pin = folders.network_namespace();
    mounts::unmount(&pin)?;
    write_file(&pin, b"", 0o600)?;
    // On the machine's network this one stays empty, and only keeps a sysctl from ever reaching the machine.
    network::in_new_namespace(|| mounts::bind(Path::new("/proc/thread-self/ns/net"), &pin))??;
    for (file, value) in admission::sysctls(pod) {
        folders.shared().set_sysctl(&pin, &file, value)?;
    }
    if !host_network {
        gate::record(scope)?;
        // Room for the tunnel even on a lone node, since a running pod's connections can't be told of a smaller size.
        let mtu = tunnel::mtu(&mut Links::open()?, config.address)?;
        network::attach(File::open(&pin).map_err(Error::file("open", &pin))?, address, mtu)?;
    }

    let sandbox =
        Sandbox { id: Timestamp::now().as_nanosecond().to_string(), address, host_network, ports: host_ports::of(pod) };
    host_ports::with(&scope.context, pod.uid(), &sandbox, true, || {
        write_file(&folders.memory.join(RECORD), serde_json::json!(sandbox).to_string().as_bytes(), 0o600)
    })?;
    Ok(sandbox)
}

/// Removes the sandbox and the volumes, or whatever there is of them. No container of the pod's spec may be running.
pub(super) async fn release(context: &Shared, uid: &str) -> Result<(), Error> {
    for container in context.containers_of(uid).iter().filter(|container| pause::is_pause(container)) {
        context.remove_container(container).await?;
    }
    let (context, folders, uid) = (context.clone(), context.layout.pod(uid), uid.to_owned());
    let release = move || {
        if let Some(sandbox) = Sandbox::find(&folders) {
            let _detaching = context.detaching.read();
            sandbox.own_address().map_or(Ok(()), network::detach)?;
            // The record goes first, so that a second try can't take the address from its next holder.
            let record = folders.memory.join(RECORD);
            host_ports::with(&context, &uid, &sandbox, false, || {
                fs::remove_file(&record).map_err(Error::file("remove", &record))
            })?;
            if let Some(address) = sandbox.own_address() {
                gate::dismiss(&context, address);
                context.addresses.lock().release(address);
            }
        }
        context.runtime.remove_group(&uid)?;
        mounts::unmount_below(&[&folders.memory, &folders.disk])?;
        remove_folder(&folders.memory)?;
        remove_folder(&folders.volumes(true))
    };
    spawn_blocking(release).await?
}
