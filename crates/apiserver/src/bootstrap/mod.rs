//! The objects that every cluster has. They are made, or mended, at each start, through the ordinary write path.

mod roles;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::scheduling::SYSTEM_CLASSES;
use futures::future::try_join_all;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use crate::access::{Caller, User};
use crate::http::{BoxError, boxed};
use crate::server::{Server, StartError};
use crate::{route, stored};

const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// An administrator sets this to `false` on a default role or binding to keep it as they left it.
const AUTO_UPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// An object, with the name of its collection.
type Wanted = (&'static str, Value);

pub(crate) async fn run(server: &Arc<Server>) -> Result<(), StartError> {
    let namespaces = NAMESPACES.map(|name| ("namespaces", json!({"metadata": {"name": name}})));
    let classes = SYSTEM_CLASSES.map(|(name, value)| {
        ("priorityclasses.scheduling.k8s.io", json!({"metadata": {"name": name}, "value": value}))
    });
    // Each stage's objects are written together, so that they share a commit.
    for stage in [[&namespaces[..], &classes].concat(), [api_service(server), roles::all()].concat()] {
        try_join_all(stage.into_iter().map(|wanted| ensure(server, wanted))).await?;
    }
    for wanted in namespaces.into_iter().chain(api_service(server)) {
        tokio::spawn(server.stopping.clone().run_until_cancelled_owned(keep(server.clone(), wanted)));
    }
    Ok(())
}

/// Makes the object again whenever it is deleted, as `oc delete all --all` does to the `kubernetes` Service.
async fn keep(server: Arc<Server>, wanted: Wanted) {
    let (collection, metadata) = (wanted.0.into(), &wanted.1["metadata"]);
    let key = stored::key(metadata["namespace"].text(), metadata["name"].text());
    loop {
        let mut watcher = server.store.watch(&collection, server.store.revision());
        if server.store.get(&collection, &key).is_some() {
            while watcher.next().await.is_ok_and(|changes| changes.iter().all(|change| *change.entry.key != key)) {}
        } else if let Err(cause) = ensure(&server, wanted.clone()).await {
            tracing::warn!("{cause}");
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// The Service through which pods reach this server.
fn api_service(server: &Server) -> Vec<Wanted> {
    let metadata = |labels| json!({"namespace": "default", "name": "kubernetes", "labels": labels});
    let target_port = server.config.advertised.map_or(443, |address| address.port());
    let service = json!({
        "metadata": metadata(json!({"component": "apiserver", "provider": "kubernetes"})),
        "spec": {
            "clusterIP": server.config.service_range.hosts().next(),
            "ports": [{"name": "https", "port": 443, "targetPort": target_port}],
        },
    });
    let endpoints = |address: SocketAddr| {
        let (ip, ports) = (address.ip(), json!([{"name": "https", "port": address.port(), "protocol": "TCP"}]));
        let plain = json!({
            "metadata": metadata(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
            "subsets": [{"addresses": [{"ip": ip}], "ports": ports}],
        });
        let slice = json!({
            "metadata": metadata(json!({"kubernetes.io/service-name": "kubernetes"})),
            "addressType": "IPv4", "endpoints": [{"addresses": [ip], "conditions": {"ready": true}}], "ports": ports,
        });
        [("endpoints", plain), ("endpointslices.discovery.k8s.io", slice)]
    };
    [("services", service)].into_iter().chain(server.config.advertised.into_iter().flat_map(endpoints)).collect()
}

async fn ensure(server: &Arc<Server>, (collection, object): Wanted) -> Result<(), StartError> {
    let (namespace, name) = (object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
    let writing = async {
        let resource = server.catalog.collection(collection).ok_or("its kind is not served")?;
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        let path = format!("{}{scope}/{}", resource.root(), resource.plural);
        match server.object(collection, namespace, name)? {
            None => send(server, http::Request::post(path), &object).await,
            Some(existing) if existing["metadata"]["annotations"][AUTO_UPDATE] == "false" => Ok(()),
            Some(existing) => {
                let request =
                    http::Request::patch(format!("{path}/{name}")).header(CONTENT_TYPE, "application/merge-patch+json");
                send(server, request, &keeping_additions(object.clone(), &existing)).await
            }
        }
    };
    writing.await.map_err(|cause| StartError::Bootstrap { path: format!("{collection} {name:?}"), cause })
}

/// Rules and subjects that an administrator has added stay.
fn keeping_additions(mut wanted: Value, existing: &Value) -> Value {
    for list in ["rules", "subjects"] {
        let mut all = existing[list].items().to_vec();
        all.extend(wanted[list].items().iter().filter(|item| !existing[list].items().contains(item)).cloned());
        wanted.set(list, (!all.is_empty()).then_some(all));
    }
    wanted
}

async fn send(server: &Arc<Server>, request: http::request::Builder, body: &Value) -> Result<(), BoxError> {
    let request = request.header(USER_AGENT, "evenkeel").body(boxed(Full::from(body.to_string())))?;
    let caller = Arc::new(Caller::local(User::administrator("system:apiserver")));
    let response = route::handle(server.clone(), caller, request).await;
    if response.status().is_success() {
        return Ok(());
    }
    let status: Value = serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?;
    Err(status["message"].text().into())
}
