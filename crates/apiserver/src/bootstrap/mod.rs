//! The objects that every cluster has. They are made, or mended, at each start.

mod config;
mod roles;
mod seed;
mod services;

use std::sync::Arc;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::security::ranges;
use evenkeel_kinds::openshift::{connectivity, console, hosted, image, router, service_ca};
use evenkeel_kinds::scheduling::{SYSTEM_CLASSES, USER_CRITICAL_CLASS};
use futures::future::{OptionFuture, join_all};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use serde_json::{Value, json};

pub(crate) use self::seed::Seeds;
use crate::failure::Failure;
use crate::own::{self, RETRY_PAUSE, send};
use crate::server::{Server, StartError};
use crate::{aggregation, stored};

/// Each has the block of user IDs of its place here, so new ones go last.
const NAMESPACES: [&str; 13] = [
    "default",
    "kube-node-lease",
    "kube-public",
    "kube-system",
    "openshift",
    "openshift-config",
    "openshift-ingress",
    service_ca::NAMESPACE,
    image::registry::NAMESPACE,
    connectivity::NAMESPACE,
    hosted::TEMPLATE_BROKER.namespace,
    hosted::CONSOLE.namespace,
    console::PUBLIC_NAMESPACE,
];

/// An administrator sets this to `false` on a default role or binding to keep it as they left it.
const AUTO_UPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

const SEED_TRIES: u32 = 5;
const MERGE_PATCH: &str = "application/merge-patch+json";

/// An object, with the name of its collection.
type Wanted = (&'static str, Value);

pub(crate) async fn run(server: &Arc<Server>) -> Result<(), StartError> {
    let namespaces: Vec<Wanted> = NAMESPACES.into_iter().zip(0..).map(namespace).collect();
    let classes = SYSTEM_CLASSES.into_iter().chain([USER_CRITICAL_CLASS]).map(|(name, value)| {
        ("priorityclasses.scheduling.k8s.io", json!({"metadata": {"name": name}, "value": value}))
    });
    let changed_roles = seed(server).await.map_err(|cause| StartError::Bootstrap(cause.into()))?;
    // Each stage's objects are written together, so that they share a commit.
    for stage in [
        namespaces.iter().cloned().chain(classes).chain([ingress_class()]).collect(),
        [services::of_api(server), vec![aggregation::trust(server)], changed_roles].concat(),
    ] {
        for unmended in
            join_all(stage.iter().map(|wanted| ensure(server, wanted))).await.into_iter().filter_map(Result::err)
        {
            // Nothing that users have stored may keep the server from starting, since only it can put that right.
            match unmended.cause {
                Failure::Internal(_) => return Err(StartError::Bootstrap(unmended.into())),
                _ => tracing::warn!("{unmended}"),
            }
        }
    }
    for name in without_ids(server).map_err(|cause| StartError::Bootstrap(cause.into()))? {
        let touch = Request::patch(format!("/api/v1/namespaces/{name}")).header(CONTENT_TYPE, MERGE_PATCH);
        if let Err(cause) = send(server, touch, &json!({})).await {
            tracing::warn!("the namespace {name} can't be given its user IDs: {cause}");
        }
    }
    for wanted in namespaces.into_iter().chain([aggregation::trust(server)]) {
        server.spawn(keep(server.clone(), move |_| Some(wanted.clone())));
    }
    for place in 0..services::all(server).len() {
        server.spawn(keep(server.clone(), move |server| services::all(server).into_iter().nth(place).flatten()));
    }
    Ok(())
}

fn namespace((name, block): (&str, i64)) -> Wanted {
    ("namespaces", json!({"metadata": {"name": name, "annotations": ranges::annotations(block)}}))
}

fn ingress_class() -> Wanted {
    let class = json!({"metadata": {"name": router::CLASS}, "spec": {"controller": router::CONTROLLER}});
    ("ingressclasses.networking.k8s.io", class)
}

/// Returns the roles that need mending.
async fn seed(server: &Server) -> Result<Vec<Wanted>, Failure> {
    let mut tries = 1;
    loop {
        let mut seeds = Seeds::default();
        config::seed(server, &mut seeds)?;
        let changed_roles = roles::seed(server, &mut seeds)?;
        // Another server may be starting too. And on a full disk, the server is needed to empty it.
        match seeds.store_unless_overtaken(server).await {
            Ok(false) if tries < SEED_TRIES => tries += 1,
            Err(cause) if cause.code() != StatusCode::INSUFFICIENT_STORAGE => return Err(cause),
            _ => return Ok(changed_roles),
        }
    }
}

/// The namespaces that were stored by a version without SecurityContextConstraints. Any write gives them their IDs.
fn without_ids(server: &Server) -> Result<Vec<String>, Failure> {
    let lacking = server
        .objects("namespaces", "")?
        .into_iter()
        .filter(|it| it["metadata"]["annotations"][ranges::USERS].is_null());
    Ok(lacking.map(|it| it["metadata"]["name"].text().to_owned()).collect())
}

/// Mends an object whenever it is changed or deleted, as `oc delete all --all` does to the `kubernetes` Service, and
/// whenever the servers change.
async fn keep(server: Arc<Server>, wish: impl Fn(&Server) -> Option<Wanted>) {
    let mut servers = server.servers.changes();
    loop {
        servers.mark_unchanged();
        let (since, wanted) = (server.store.revision(), wish(&server));
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(wanted.as_ref().map(|wanted| hold(&server, wanted, since))) => {}
            _ = servers.changed() => {}
        }
    }
}

/// Returns when the object is to be looked at again.
async fn hold(server: &Arc<Server>, wanted: &Wanted, since: u64) {
    let (collection, metadata) = (wanted.0, &wanted.1["metadata"]);
    let key = stored::key(metadata["namespace"].text(), metadata["name"].text());
    match ensure(server, wanted).await {
        Ok(()) | Err(Unmended { cause: Failure::AlreadyExists(_), .. }) => {}
        Err(cause) => tracing::warn!("{cause}"),
    }
    // A webhook can undo a write as well as refuse it.
    match server.store.get(collection, &key).and_then(|entry| stored::decode(&entry).ok()) {
        Some(existing) if patch_for(&existing, &wanted.1).is_none() => {
            own::change(server, collection, since, |changed| changed == key).await
        }
        _ => tokio::time::sleep(RETRY_PAUSE).await,
    }
}

async fn ensure(server: &Arc<Server>, (collection, object): &Wanted) -> Result<(), Unmended> {
    let (namespace, name) = (object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
    let writing = async {
        let resource = server.catalog.collection(collection).ok_or(Failure::NoSuchPath)?;
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        let path = format!("{}{scope}/{}", resource.root(), resource.plural);
        if let Some(existing) = server.object(collection, namespace, name)? {
            let Some(patch) = patch_for(&existing, object) else { return Ok(()) };
            let item = format!("{path}/{name}");
            match send(server, Request::patch(&item).header(CONTENT_TYPE, MERGE_PATCH), &patch).await {
                // It was changed in a way that no update can undo.
                Err(Failure::Invalid(..)) => send(server, Request::delete(item), &json!({})).await?,
                outcome => return outcome,
            }
        }
        send(server, Request::post(path), object).await
    };
    writing.await.map_err(|cause| Unmended { object: format!("{collection} {name:?}"), cause })
}

#[derive(Debug, thiserror::Error)]
#[error("{object} can't be brought to its default: {cause}")]
struct Unmended {
    object: String,
    cause: Failure,
}

/// The merge patch that mends an object, if it needs one. Even a write that changes nothing goes to webhooks, which
/// may make a change of it.
fn patch_for(existing: &Value, wanted: &Value) -> Option<Value> {
    fn changes(patch: &Value, existing: &Value) -> bool {
        patch.as_object().map_or(patch != existing, |it| it.iter().any(|(key, patch)| changes(patch, &existing[key])))
    }
    let is_managed = existing["metadata"]["annotations"][AUTO_UPDATE] != "false";
    Some(keeping_additions(wanted.clone(), existing)).filter(|patch| is_managed && changes(patch, existing))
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
