//! The control process: the API server, the controllers, the scheduler and the registry. Unprivileged.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use evenkeel_apiserver::{ApiServer, CONTROLLERS_USER, FrontProxy, membership};
use evenkeel_cluster::{Cluster, Key, Typed};
use evenkeel_evidence::health;
use evenkeel_kinds::openshift::service_ca;
use evenkeel_pki::{Authority, Clients, Credential, SigningKey, Usage, client_config, server_config};
use evenkeel_supervisor::{Link, expose_folder};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::runner::{self, LOOK_EVERY, LOOKS_UNTIL_STUCK, Parts};
use super::{API, CONTROL_ID, Sockets, cores, registry};
use crate::data_dir::DataDir;
use crate::host;
use crate::join::Settings;
use crate::parts::Part;
use crate::pki::Pki;
use crate::plan::Plan;

const STORE_FILE: &str = "cluster.db";

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    folder: PathBuf,
    authority: String,
    serving: Credential,
    node_client: Credential,
    front_proxy: Credential,
    front_proxy_authority: String,
    signer: Credential,
    signing_key: String,
    settings: Settings,
}

impl Orders {
    pub(super) fn new(dir: &DataDir, plan: &Plan, pki: &Pki) -> Result<Self> {
        Ok(Self {
            folder: dir.store(),
            authority: pki.cluster.certificate().into(),
            serving: pki.api_server(plan)?,
            node_client: pki
                .node_clients
                .issue(&Usage::Client { user: "system:apiserver", group: "system:masters" })?,
            front_proxy: pki.front_proxy.issue(&Usage::Client { user: FrontProxy::USER, group: "evenkeel" })?,
            front_proxy_authority: pki.front_proxy.certificate().into(),
            signer: pki.signer.credential().clone(),
            signing_key: pki.signing_key.clone(),
            settings: Settings::of(plan, pki),
        })
    }
}

pub(super) fn run(link: &Arc<Link>, plan: &Plan, mut orders: Orders, mut sockets: Sockets) -> Result<()> {
    let workers = cores();
    if host::is_root() {
        orders.folder = expose_folder(&orders.folder, CONTROL_ID)?.into();
        link.drop_privilege(CONTROL_ID)?;
    }
    let trusted = [orders.authority.as_str(), &orders.signer.certificate].concat();
    let signer = Arc::new(Authority::load(orders.signer)?);
    let config = evenkeel_apiserver::Config {
        store: orders.folder.join(STORE_FILE),
        audit_log: orders.folder.join("audit.log"),
        signing_key: SigningKey::load(&orders.signing_key)?,
        node_tls: Arc::new(client_config(&trusted, Some(&orders.node_client))?),
        front_proxy: FrontProxy {
            tls: client_config(&orders.authority, Some(&orders.front_proxy))?,
            authority: orders.front_proxy_authority,
            user_authorities: trusted.clone(),
        },
        joining: membership::Config {
            authority: orders.authority.clone(),
            signer: signer.clone(),
            settings: serde_json::to_value(&orders.settings)?,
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
        registry: plan
            .has(Part::Registry)
            .then(|| evenkeel_apiserver::Registry { https_port: plan.router().map(|[_, https]| https) }),
    };
    let tls = server_config(&orders.serving, &Clients::Any(&trusted))?;
    let listener: std::net::TcpListener = sockets.take(API)?;
    runner::block_on(link, workers, async |mut parts| {
        let api = ApiServer::start(config).await?;
        if plan.uses_machine() && api.has_worker(&plan.node_name) {
            api.stop().await;
            bail!("a worker has the name {}: set another --node-name", plan.node_name);
        }
        let cluster = Cluster::new(kube::Client::new(api.local(CONTROLLERS_USER), "default"));
        let guest = plan.has(Part::Registry).then(|| registry::keep(&mut parts, plan, &cluster, &orders.folder));
        let server = api.clone();
        parts.keep(health::API, move || {
            let (server, listener, tls, guest) = (server.clone(), listener.try_clone(), tls.clone(), guest.clone());
            async move {
                server.serve(listener?.try_into()?, tls, guest).await;
                Ok(())
            }
        });
        watch_store(&mut parts, &api);
        keep_clients(&mut parts, plan, &cluster, orders.authority, signer);
        let outcome = parts.run(&cluster, &plan.node_name, takes_pods(plan, &cluster)).await;
        api.stop().await;
        outcome
    })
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
                board.send_if_modified(|board| board.set_failure(slot, failure));
            }
            give_up(format!("the store was stuck: it had finished no write for {:?}", LOOK_EVERY * unanswered));
            Ok(())
        }
    });
}

fn keep_clients(parts: &mut Parts, plan: &Plan, cluster: &Cluster, root_ca_pem: String, signer: Arc<Authority>) {
    let (pod_range, node_prefix_len) = (plan.fixed.pod_range, plan.fixed.node_prefix_len());
    let arrivals = evenkeel_controllers::Arrivals::new(plan.patience);
    let config = evenkeel_controllers::Config {
        root_ca_pem,
        signer,
        pod_range,
        node_prefix_len,
        reserved_ports: plan.reserved_ports(),
        arrivals,
        node_grace: plan.node_grace(),
        import_period: plan.import_period,
    };
    if plan.has(Part::Controllers) || plan.has(Part::Node) {
        let (cluster, config) = (cluster.clone(), config.clone());
        let allocate = move || evenkeel_controllers::allocate_pod_ranges(cluster.clone(), config.clone());
        let part = if plan.has(Part::Controllers) { health::CONTROLLERS } else { health::API };
        parts.keep(part, move || runner::endless(allocate()));
    }
    if plan.has(Part::Controllers) {
        let cluster = cluster.clone();
        parts.keep(health::CONTROLLERS, move || {
            runner::endless(evenkeel_controllers::run(cluster.clone(), config.clone()))
        });
    }
    if plan.has(Part::Scheduler) {
        let cluster = cluster.clone();
        parts.keep(health::SCHEDULER, move || runner::endless(evenkeel_scheduler::run(cluster.clone())));
    }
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
