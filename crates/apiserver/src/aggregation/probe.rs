//! Whether another server can be reached, and what it serves.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::json::Json;
use http::Request;
use serde_json::{Value, json};

use super::{COLLECTION, PATH, Remote, proxy};
use crate::access::User;
use crate::failure::Failure;
use crate::outbound::{self, Destination, Error};
use crate::own;
use crate::server::Server;
use crate::stored;

const ANSWER_TIME: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_secs(30);
/// After a failure. It doubles up to the interval.
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// One endpoint that hangs isn't the whole Service.
const TRIES: usize = 3;

pub(super) async fn run(server: Arc<Server>, name: String, remote: Arc<Remote>) {
    let service = &remote.spec["service"];
    let service = stored::key(service["namespace"].text(), service["name"].text());
    let namespace = stored::split_key(&service).0;
    let mut retry = FIRST_RETRY;
    loop {
        let since = server.store.revision();
        let condition = check(&server, &remote).await;
        let is_available = condition["status"] == "True";
        if let Ok(Some(object)) = server.object(COLLECTION, "", &name)
            && let Err(cause) = publish(&server, &name, &object, condition).await
        {
            tracing::warn!("the status of the APIService {name} can't be written: {cause}");
        }
        let pause = if is_available { INTERVAL } else { retry };
        retry = if is_available { FIRST_RETRY } else { INTERVAL.min(retry * 2) };
        // An APIService that was deleted and made again has lost its status.
        let lacks_status = |key: &str| {
            key == name
                && server.object(COLLECTION, "", key).is_ok_and(|it| it.is_some_and(|it| it["status"].is_blank()))
        };
        tokio::select! {
            () = tokio::time::sleep(pause) => {}
            () = own::change(&server, COLLECTION, since, lacks_status) => {}
            () = own::change(&server, "services", since, |key| key == service) => {}
            () = own::change(&server, "endpointslices.discovery.k8s.io", since, |key| stored::split_key(key).0 == namespace) => {}
        }
    }
}

pub(super) async fn publish(server: &Arc<Server>, name: &str, object: &Value, condition: Value) -> Result<(), Failure> {
    let mut status = object["status"].clone();
    own::set_condition(&mut status, condition);
    if status == object["status"] {
        return Ok(());
    }
    own::amend(server, &format!("{PATH}/{name}/status"), object, json!({"status": status})).await
}

/// Updates the server's health, and returns it as a condition.
async fn check(server: &Server, remote: &Remote) -> Value {
    let root = remote.root();
    let mut outcome = get(server, remote, &root).await;
    for _ in 1..TRIES {
        if matches!(outcome, Err(Error::Timeout(_) | Error::Exchange(_) | Error::Status(_))) {
            outcome = get(server, remote, &root).await;
        }
    }
    let cause = match outcome {
        Ok(resources) => {
            let index = get(server, remote, "openapi/v3").await.unwrap_or_default();
            let is_own = |url: &&str| url.split('?').next() == Some(&format!("/openapi/v3/{root}"));
            let openapi = index["paths"][&root]["serverRelativeURL"].as_str().filter(is_own).map(String::from);
            *remote.health.write() = super::Health { fault: None, resources: resources.into(), openapi };
            return own::condition("Available", true, "Passed", "all checks passed");
        }
        Err(cause) => cause,
    };
    let (reason, message) = match cause {
        Error::NoService(_) => ("ServiceNotFound", cause.to_string()),
        Error::NoPort(..) => ("ServicePortError", cause.to_string()),
        Error::NoEndpoints(_) => ("MissingEndpoints", cause.to_string()),
        _ => ("FailedDiscoveryCheck", format!("asking its server for /{root} failed: {cause}")),
    };
    remote.health.write().fault = Some(message.clone());
    own::condition("Available", false, reason, &message)
}

async fn get(server: &Server, remote: &Remote, path: &str) -> Result<Value, Error> {
    let mut request = Request::get(format!("/{path}")).body(Default::default())?;
    proxy::speak_for(&User::administrator("system:kube-aggregator"), request.headers_mut())?;
    outbound::fetch_json(server, &Destination::of_api_service(&remote.spec), request, ANSWER_TIME).await
}
