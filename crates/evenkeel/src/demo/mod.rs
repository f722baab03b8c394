//! `up --demo`: a sample application whose image is this binary, so that it needs no registry.

mod image;
mod server;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use evenkeel_cluster::routes::Route;
use evenkeel_cluster::{Api, Cluster, Key, Reply};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

pub(crate) use self::image::assemble;
pub(crate) use self::server::serve;
use crate::access::Access;
use crate::data_dir::DataDir;

const NAMESPACE: &str = "default";
const NAME: &str = "hello";
/// An upgrade's canary is this application too.
const PORT: u16 = evenkeel_upgrade::state::CANARY_PORT;
/// Tells our objects from a user's of the same name.
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const MANAGER: &str = "evenkeel-demo";

const PATIENCE: Duration = Duration::from_secs(60);
const TRY_TIME: Duration = Duration::from_secs(1);
const TRY_EVERY: Duration = Duration::from_millis(10);

/// Where the application has answered.
pub(crate) struct Sample {
    /// Its Service's.
    pub(crate) address: Ipv4Addr,
    /// Its Route's, if this machine has a router.
    pub(crate) url: Option<String>,
}

/// `router` is where that takes plain HTTP.
pub(crate) fn deploy(dir: &DataDir, admin: &Access, router: Option<SocketAddr>) -> Result<Sample> {
    // The domain is one that can never be a registry's.
    let image = format!("evenkeel.invalid/demo:{}", crate::Build::own().version);
    assemble(dir, &image)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let cluster = admin.connect()?;
        let service: Service = ensure(&cluster.api::<Service>(), service()).await?.decode()?;
        ensure(&cluster.api::<Deployment>(), deployment(&image)).await?;
        let address =
            service.spec.and_then(|spec| spec.cluster_ip?.parse().ok()).context("its Service has no address")?;
        await_answer(&cluster, (address, 80).into(), NAME).await?;
        let Some(router) = router else { return Ok(Sample { address, url: None }) };
        let host = ensure(&cluster.api::<Route>(), route()).await?.decode::<Route>()?.spec.host;
        await_answer(&cluster, router, &host).await?;
        let port = if router.port() == 80 { String::new() } else { format!(":{}", router.port()) };
        Ok(Sample { address, url: Some(format!("http://{host}{port}")) })
    })
}

async fn await_answer(cluster: &Cluster, address: SocketAddr, host: &str) -> Result<()> {
    let answered = async {
        while !matches!(timeout(TRY_TIME, answers(address, host)).await, Ok(Ok(true))) {
            sleep(TRY_EVERY).await;
        }
    };
    if timeout(PATIENCE, answered).await.is_err() {
        let why = obstacle(cluster).await.unwrap_or_else(|| "no pod of it reports a fault".into());
        bail!("{host} at {address} gave no answer within {PATIENCE:?}: {why}");
    }
    Ok(())
}

async fn ensure(api: &Api, object: Value) -> Result<Reply> {
    let key = Key::new(NAMESPACE, NAME);
    let Some(existing) = api.get(&key).await? else { return Ok(api.create(NAMESPACE, &object).await?) };
    if existing.metadata()?.labels.unwrap_or_default().get(MANAGED_BY).is_none_or(|manager| manager != MANAGER) {
        bail!("the {} {NAMESPACE}/{NAME} is somebody else's: delete it, or leave out --demo", api.kind().kind);
    }
    Ok(api.merge(&key, &object).await?)
}

fn metadata() -> Value {
    json!({"name": NAME, "labels": {"app": NAME, MANAGED_BY: MANAGER}})
}

fn service() -> Value {
    let spec = json!({"selector": {"app": NAME}, "ports": [{"name": "http", "port": 80, "targetPort": "http"}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(), "spec": spec})
}

fn route() -> Value {
    let spec = json!({"to": {"name": NAME}, "tls": {"termination": "edge", "insecureEdgeTerminationPolicy": "Allow"}});
    json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": metadata(), "spec": spec})
}

fn deployment(image: &str) -> Value {
    let container = json!({
        "name": NAME,
        "image": image,
        "imagePullPolicy": "Never",
        "ports": [{"name": "http", "containerPort": PORT}],
        "readinessProbe": {"httpGet": {"path": "/", "port": "http"}},
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    let template = json!({"metadata": {"labels": {"app": NAME}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": NAME}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(), "spec": spec})
}

async fn answers(address: SocketAddr, host: &str) -> std::io::Result<bool> {
    let (mut stream, mut start) = (tokio::net::TcpStream::connect(address).await?, [0; 12]);
    stream.write_all(format!("GET / HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes()).await?;
    stream.read_exact(&mut start).await?;
    Ok(start.ends_with(b" 200"))
}

/// What a pod of the sample says is wrong with it.
async fn obstacle(cluster: &Cluster) -> Option<String> {
    let page = cluster.api::<Pod>().list(NAMESPACE, "", "").await.ok()?;
    let pods = page.items().filter_map(|json| serde_json::from_str::<Value>(json).ok());
    pods.filter(|pod| pod["metadata"]["labels"]["app"] == NAME).find_map(|pod| {
        let state = &pod["status"]["containerStatuses"][0];
        let places = [&state["lastState"]["terminated"], &state["state"]["waiting"], &pod["status"]["conditions"][0]];
        places.into_iter().find_map(|place| Some(place["message"].as_str()?.to_owned()))
    })
}
