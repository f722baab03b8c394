//! What all of the node's tasks share.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cache, Cluster, Listings, Recorder};
use evenkeel_images::Store;
use evenkeel_runtime::{Container, Runtime};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{OnceCell, watch};

use crate::addresses::Addresses;
use crate::container::Labels;
use crate::eviction::{self, Pressure, Tenants};
use crate::host::Capacity;
use crate::layout::Layout;
use crate::pod::sandbox::Sandbox;
use crate::registries::Registries;
use crate::server::Meter;
use crate::statics::Statics;
use crate::{Config, Error};

pub(crate) struct Context {
    pub(crate) cluster: Cluster,
    pub(crate) config: Config,
    pub(crate) events: Recorder,
    pub(crate) layout: Layout,
    pub(crate) capacity: Capacity,
    pub(crate) pressure: watch::Sender<Pressure>,
    pub(crate) tenants: Tenants,
    pub(crate) images: Store,
    pub(crate) registries: Registries,
    pub(crate) runtime: Runtime,
    pub(crate) addresses: Mutex<Addresses>,
    pub(crate) meter: Meter,
    /// Held while the kernel's host ports are brought in step with the sandboxes.
    pub(crate) host_ports: Mutex<()>,
    /// Shared while a sandbox has lost its route but not yet its record, which a repair would take for damage.
    pub(crate) detaching: RwLock<()>,
    /// Every container on the machine, running or ended, by its ID.
    containers: Mutex<HashMap<String, Container>>,
    pub(crate) statics: Statics,
    node: OnceCell<Cache<Node>>,
    pods: OnceCell<Cache<Pod>>,
    services: OnceCell<Cache<Service>>,
    listings: OnceCell<Listings>,
}

pub(crate) type Shared = Arc<Context>;

impl Context {
    /// Takes stock of the machine. Asks the API nothing.
    pub(crate) fn open(cluster: Cluster, config: Config) -> Result<Self, Error> {
        let layout = Layout::new(&config.dir)?;
        layout.create()?;
        let runtime = Runtime::open(&layout.runtime())?;
        let containers = runtime.adopt()?.into_iter().map(|container| (container.id().to_owned(), container));
        let held = layout.pod_uids().into_iter().filter_map(|uid| Sandbox::find(&layout.pod(&uid)));
        Ok(Self {
            events: cluster.recorder("kubelet").with_host(&config.name),
            capacity: Capacity::measure(&config.dir),
            images: Store::open(&crate::images_dir(&config.dir), Default::default())?,
            registries: Registries::open(&layout),
            addresses: Mutex::new(Addresses::holding(held.filter_map(|sandbox| sandbox.own_address()))),
            containers: Mutex::new(containers.collect()),
            pressure: watch::Sender::new(eviction::pressure_now(&config)),
            tenants: Tenants::default(),
            meter: Meter::default(),
            host_ports: Mutex::default(),
            detaching: RwLock::default(),
            statics: Statics::default(),
            node: OnceCell::new(),
            pods: OnceCell::new(),
            services: OnceCell::new(),
            listings: OnceCell::new(),
            cluster,
            config,
            layout,
            runtime,
        })
    }

    /// A cache that holds this node's own object.
    pub(crate) async fn node(&self) -> &Cache<Node> {
        let fields = format!("metadata.name={}", self.config.name);
        self.node.get_or_init(|| self.cluster.cache_where(&fields)).await
    }

    /// The same, for a caller that must not wait for the API.
    pub(crate) fn known_node(&self) -> Option<&Cache<Node>> {
        self.node.get()
    }

    /// What pods may ask for: the capacity, less what eviction keeps free.
    pub(crate) fn allocatable(&self) -> Capacity {
        self.capacity.less(&self.config.thresholds)
    }

    /// A cache of the pods that are bound to this node.
    pub(crate) async fn pods(&self) -> &Cache<Pod> {
        let fields = format!("spec.nodeName={}", self.config.name);
        self.pods.get_or_init(|| self.cluster.cache_where(&fields)).await
    }

    pub(crate) async fn services(&self) -> &Cache<Service> {
        self.services.get_or_init(|| self.cluster.cache()).await
    }

    pub(crate) async fn listings(&self) -> &Listings {
        self.listings.get_or_init(|| Listings::open(&self.cluster)).await
    }

    /// How long to wait for other nodes' acknowledgements. Without a proxy, this node takes no part in them.
    pub(crate) fn patience(&self) -> Duration {
        self.config.proxy.as_ref().map_or(Duration::ZERO, |proxy| proxy.borrow().patience)
    }

    pub(crate) fn has_reached_api(&self) -> bool {
        self.services.initialized()
    }

    pub(crate) fn container(&self, id: &str) -> Option<Container> {
        self.containers.lock().get(id).cloned()
    }

    pub(crate) fn containers(&self) -> Vec<Container> {
        self.containers.lock().values().cloned().collect()
    }

    pub(crate) fn containers_of(&self, pod_uid: &str) -> Vec<Container> {
        self.containers.lock().values().filter(|container| Labels::pod_of(container) == pod_uid).cloned().collect()
    }

    /// The UIDs of the pods that have left anything on the machine.
    pub(crate) fn pods_present(&self) -> BTreeSet<String> {
        let mut uids = self.layout.pod_uids();
        uids.extend(self.containers.lock().values().map(|container| Labels::pod_of(container).to_owned()));
        uids
    }

    pub(crate) fn add_container(&self, container: Container) {
        self.containers.lock().insert(container.id().to_owned(), container);
    }

    pub(crate) async fn remove_container(&self, container: &Container) -> Result<(), Error> {
        container.remove().await?;
        self.containers.lock().remove(container.id());
        Ok(())
    }
}
