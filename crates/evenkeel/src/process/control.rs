//! The control process: the API server, the controllers, the scheduler, the registry, the catalog and the console. Unprivileged.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use evenkeel_apiserver::{ApiServer, CONTROLLERS_USER, FrontProxy, Guests, StartError, membership, servers};
use evenkeel_cluster::{Cluster, Key, Typed};
use evenkeel_evidence::health;
use evenkeel_kinds::openshift::{hosted, service_ca};
use evenkeel_pki::{Authority, Clients, Credential, Renewable, SigningKey, Usage};
use evenkeel_store::{OpenError, Place, WriteError};
use evenkeel_supervisor::{Link, expose_folder};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::runner::{self, End, LOOK_EVERY, LOOKS_UNTIL_STUCK, Parts};
use super::{API, CONTROL_ID, Note, Role, Sockets, catalog, console, cores, leaders, registry};
use crate::data_dir::DataDir;
use crate::host;
use crate::join::Settings;
use crate::parts::Part;
use crate::pki::Pki;
use crate::plan::Plan;
use crate::storage::{self, Storage};

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    folder: PathBuf,
    storage: Storage,
    identity: String,
    authority: String,
    own: Own<Credential>,
    front_proxy_authority: String,
    signer: Credential,
    signing_key: String,
    settings: Settings,
}

/// What it shows to its clients, to nodes, to aggregated API servers, and to the other servers.
#[derive(Serialize, Deserialize)]
struct Own<T> {
    serving: T,
    node_client: T,
    front_proxy: T,
    peer: T,
}

impl<T> Own<T> {
    fn each(&self) -> [&T; 4] {
        [&self.serving, &self.node_client, &self.front_proxy, &self.peer]
    }
}

impl Orders {
    pub(super) fn new(dir: &DataDir, plan: &Plan, pki: &Pki, storage: &Storage) -> Result<Self> {
        let itself = Usage::Client { user: "system:apiserver", group: "system:masters" };
        let own = Own {
            serving: pki.api_server(plan)?,
            node_client: pki.node_clients.issue(&itself)?,
            front_proxy: pki.front_proxy.issue(&Usage::Client { user: FrontProxy::USER, group: "evenkeel" })?,
            peer: pki.cluster.issue(&Usage::Client { user: "system:evenkeel:server", group: "system:masters" })?,
        };
        Ok(Self {
            folder: dir.store(),
            storage: storage.clone(),
            identity: pki.cluster.fingerprint(),
            authority: pki.cluster.certificate().into(),
            own,
            front_proxy_authority: pki.front_proxy.certificate().into(),
            signer: pki.signer.credential().clone(),
            signing_key: pki.signing_key.clone(),
            settings: Settings::of(plan, pki),
        })
    }

    /// The authorities of users' and nodes' certificates.
    fn trusted(&self) -> String {
        [self.authority.as_str(), &self.signer.certificate].concat()
    }

    fn config(
        &self,
        plan: &Plan,
        own: &Own<Renewable>,
        store: evenkeel_store::Config,
        saved_key: watch::Receiver<u32>,
    ) -> Result<evenkeel_apiserver::Config> {
        let tls = Arc::new(own.peer.client_config(&self.authority)?);
        Ok(evenkeel_apiserver::Config {
            version: crate::Build::own().version,
            store,
            own: servers::Identity { id: self.storage.server_id.clone(), name: plan.node_name.clone(), saved_key, tls },
            audit_log: self.folder.join("audit.log"),
            signing_key: SigningKey::load(&self.signing_key)?,
            node_tls: Arc::new(own.node_client.client_config(&self.trusted())?),
            front_proxy: FrontProxy {
                tls: own.front_proxy.client_config(&self.authority)?,
                authority: self.front_proxy_authority.clone(),
                user_authorities: self.trusted(),
            },
            joining: membership::Config {
                authority: self.authority.clone(),
                signer: Arc::new(Authority::load(self.signer.clone())?.issuing_for(plan.certificate_seconds)),
                settings: serde_json::to_value(&self.settings)?,
                // The proxy speaks under that name even where there is no node.
                own_node: plan.fixed.node_name.clone().or_else(|| plan.uses_machine().then(|| plan.node_name.clone())),
                most_nodes: 1 << (plan.fixed.node_prefix_len() - plan.fixed.pod_range.prefix_len()),
            },
            advertised: plan.advertised(),
            pod_range: plan.fixed.pod_range,
            node_prefix_len: plan.fixed.node_prefix_len(),
            route_domain: plan.route_domain.clone(),
            service_range: plan.fixed.service_range,
            reserved_addresses: vec![plan.ranges().dns],
            node_ports: evenkeel_network::NODE_PORTS,
            patience: plan.patience,
            parts: plan.operators(),
            sites: [(Part::Catalog, hosted::TEMPLATE_BROKER), (Part::Console, hosted::CONSOLE)]
                .into_iter()
                .filter_map(|(part, site)| plan.has(part).then_some(site))
                .collect(),
            registry: plan
                .has(Part::Registry)
                .then(|| evenkeel_apiserver::Registry { https_port: plan.router().map(|[_, https]| https) }),
        })
    }
}

pub(super) fn run(link: &Arc<Link>, plan: &Plan, mut orders: Orders, mut sockets: Sockets) -> Result<()> {
    let workers = cores();
    if host::is_root() {
        orders.folder = expose_folder(&orders.folder, CONTROL_ID)?.into();
        link.drop_privilege(CONTROL_ID)?;
    }
    let [serving, node_client, front_proxy, peer] = orders.own.each().map(Renewable::new);
    let own = Own { serving: serving?, node_client: node_client?, front_proxy: front_proxy?, peer: peer? };
    let (saved_key, (store, for_etcd)) =
        (watch::Sender::new(orders.storage.keys.newest()), orders.storage.config(&orders.folder, &orders.identity)?);
    let config = orders.config(plan, &own, store, saved_key.subscribe())?;
    let (tls, signer) = (own.serving.server_config(&Clients::Any(&orders.trusted()))?, config.joining.signer.clone());
    let listener: std::net::TcpListener = sockets.take(API)?;
    runner::block_on(link, workers, async |mut parts| {
        link.await_turn()?;
        let api = start(config, plan, orders.storage.awaits_etcd).await?;
        let (keys, mut saved) = (api.store_keys(), orders.storage.keys.clone());
        let backup_failure = super::follow_orders(link, move |role| {
            if let Some(Role::Control(new)) = role {
                own.each().into_iter().zip(new.own.each()).try_for_each(|(shown, new)| shown.renew(new))?;
                for_etcd
                    .iter()
                    .zip(new.storage.etcd.and_then(|it| it.credential))
                    .try_for_each(|(shown, new)| shown.renew(&new))?;
                saved = new.storage.keys;
                saved_key.send_replace(saved.newest());
            }
            Ok(Some(keys.borrow().clone()).filter(|keys| *keys != saved).map(Note::StoreKeys))
        })?;
        show_backups(&parts, backup_failure);
        let cluster = Cluster::new(kube::Client::new(api.local(CONTROLLERS_USER), "default"));
        let lone = orders.storage.etcd.is_none().then(|| cluster.clone());
        let candidate = leaders::Candidate { api: api.clone(), lone };
        let guests = [
            plan.has(Part::Registry).then(|| registry::keep(&mut parts, plan, &api, &cluster, &orders.folder)),
            plan.has(Part::Catalog).then(|| catalog::keep(&mut parts, &candidate, &cluster)),
            plan.has(Part::Console).then(|| console::keep(&mut parts, plan, &candidate, &cluster)),
        ];
        let guests: Guests = guests.into_iter().flatten().collect();
        let server = api.clone();
        parts.keep(health::API, move || {
            let (server, listener, tls, guests) = (server.clone(), listener.try_clone(), tls.clone(), guests.clone());
            async move {
                server.serve(listener?.try_into()?, tls, guests).await;
                Ok(())
            }
        });
        watch_store(&mut parts, &api);
        leaders::keep(&mut parts, plan, candidate, orders.authority.clone(), signer)?;
        let outcome = tokio::select! {
            outcome = parts.run(&cluster, &plan.node_name, takes_pods(plan, &cluster)) => outcome,
            why = api.failure() => Err(anyhow::anyhow!(why)),
        };
        if let Ok(End::MakeWay) = outcome {
            api.make_way().await;
            link.released();
            let _ = timeout(Link::LINGER, api.streams_ended()).await;
        } else {
            api.stop().await;
        }
        outcome.map(drop)
    })
}

async fn start(config: evenkeel_apiserver::Config, plan: &Plan, awaits_etcd: bool) -> Result<ApiServer> {
    if let (Place::Etcd(etcd), true) = (&config.store.place, awaits_etcd) {
        while let Err(OpenError::Write(cause @ WriteError::Unreachable(_))) = etcd.is_used().await {
            tracing::warn!("waiting, since {cause}");
        }
    }
    let api = ApiServer::start(config).await.map_err(|error| match error {
        StartError::Store(error) => storage::explain(error),
        other => other.into(),
    })?;
    if plan.uses_machine() && api.has_worker(&plan.node_name) {
        api.stop().await;
        bail!("a worker has the name {}: set another --node-name", plan.node_name);
    }
    Ok(api)
}

/// Otherwise a cluster that nobody looks after could go without a backup for years.
fn show_backups(parts: &Parts, mut failure: watch::Receiver<serde_json::Value>) {
    let (board, mut slot) = (parts.board.clone(), 0);
    board.send_modify(|board| slot = board.add_remark(health::API));
    failure.mark_changed();
    tokio::spawn(async move {
        while failure.changed().await.is_ok() {
            board.send_if_modified(|board| board.set_failure(slot, failure.borrow().as_str().map(String::from)));
        }
    });
}

/// The store's writer is a thread, so only a new process cures one that is stuck. A full disk is no reason for that.
fn watch_store(parts: &mut Parts, api: &ApiServer) {
    let (api, give_up, board, mut slot) = (api.clone(), parts.give_up.clone(), parts.board.clone(), 0);
    board.send_modify(|board| slot = board.add_remark(health::API));
    parts.keep(health::API, move || {
        let (api, give_up, board) = (api.clone(), give_up.clone(), board.clone());
        async move {
            let mut unanswered = 0;
            while unanswered < LOOKS_UNTIL_STUCK {
                let (outcome, ()) = tokio::join!(timeout(LOOK_EVERY, api.check_store()), sleep(LOOK_EVERY));
                unanswered = if outcome.is_ok() { 0 } else { unanswered + 1 };
                let failure = outcome.ok().and_then(Result::err).map(|cause| cause.to_string());
                if board.send_if_modified(|board| board.set_failure(slot, failure.clone())) {
                    failure.inspect(|cause| tracing::warn!("the store takes no writes: {cause}"));
                }
            }
            give_up(format!("the store was stuck: it had finished no write for {:?}", LOOK_EVERY * unanswered));
            Ok(())
        }
    });
}

/// A pod is refused until its service account exists, and a script may create one as soon as it has the kubeconfig.
async fn takes_pods(plan: &Plan, cluster: &Cluster) {
    if plan.has(Part::Controllers) {
        tokio::join!(
            exists::<ServiceAccount>(cluster, "default"),
            exists::<ConfigMap>(cluster, service_ca::BUNDLE_MAP)
        );
    }
}

/// Waits for an object in the `default` namespace.
async fn exists<K: Typed>(cluster: &Cluster, name: &str) {
    let objects = cluster.cache_where::<K>(&format!("metadata.namespace=default,metadata.name={name}")).await;
    let mut changes = objects.subscribe();
    while objects.get(&Key::new("default", name)).is_none() {
        changes.next().await;
    }
}
