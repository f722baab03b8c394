//! One server at a time runs the controllers, and one the scheduler.
//!
//! A term is one revision of the role's key, and each write of the leader is made only if the key still has it. So a leader
//! that was paused or cut off writes nothing once another has taken over, whatever it believes.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_store::{Guard, Write};
use http::Request;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{BEAT, MISSED_BEATS, present};
use crate::access::{Caller, User};
use crate::http::{LocalService, boxed};
use crate::server::Server;
use crate::{ApiServer, own, route};

const TERMS: &str = "~terms";
const SHOW_EVERY: Duration = Duration::from_secs(4);

pub struct Term {
    server: Arc<Server>,
    role: &'static str,
    /// A lone server needs none.
    guard: Option<Guard>,
}

pub(crate) fn holds(server: &Server, guard: &Guard) -> bool {
    matches!(guard, Guard::Unchanged { collection, key, revision } if server.store.get(collection, key).is_some_and(|it| it.revision == *revision))
}

impl ApiServer {
    /// Waits until this server leads. `role` also names the Lease in `kube-system` that shows who does.
    pub async fn lead(&self, role: &'static str) -> Term {
        let (server, id) = (&self.0, &self.0.config.own.id);
        let (mut servers, term) = (server.servers.changes(), |guard| Term { server: server.clone(), role, guard });
        while server.store.is_shared() {
            let (held, present) = (server.store.get(TERMS, role), present(server));
            let is_taken =
                held.as_ref().is_some_and(|held| present.iter().any(|it| it.id != *id && held.value == it.id));
            if !is_taken && present.iter().any(|it| it.id == *id) {
                let (collection, key, expected) =
                    (Arc::<str>::from(TERMS), Arc::<str>::from(role), held.map(|it| it.revision));
                let claim = Write {
                    collection: collection.clone(),
                    key: key.clone(),
                    expected,
                    value: id.clone().into(),
                    delete: false,
                };
                if let Ok(entry) = server.store.write(claim).await {
                    tracing::info!("this server now leads as {role}");
                    return term(Some(Guard::Unchanged { collection, key, revision: entry.revision }));
                }
            }
            let _ = timeout(BEAT, servers.changed()).await;
        }
        term(None)
    }
}

impl Term {
    /// As [`ApiServer::local`], but its writes are refused once the term is over.
    pub fn local(&self, user: &str) -> LocalService {
        LocalService::new(self.server.clone(), User::administrator(user), self.guard.clone())
    }

    /// Completes when another server has taken over, or may have.
    pub async fn end(&self) {
        let (server, Some(guard)) = (&self.server, &self.guard) else { return std::future::pending().await };
        let lasting = async {
            loop {
                let since = server.store.revision();
                if !holds(server, guard) {
                    break;
                }
                own::change(server, TERMS, since, |role| role == self.role).await;
            }
        };
        tokio::select! {
            () = lasting => {}
            () = server.store.out_of_touch() => {}
            () = self.show() => {}
        }
        tracing::info!("this server no longer leads as {}", self.role);
    }

    /// The Lease only tells. Whatever is done to it changes no election.
    async fn show(&self) {
        let now = || format!("{:.6}", Timestamp::now());
        let (began, mut caller) = (now(), Caller::local(User::administrator(crate::CONTROLLERS_USER)));
        caller.term = self.guard.clone();
        let caller = Arc::new(caller);
        loop {
            let spec = json!({"holderIdentity": self.server.config.own.name, "acquireTime": began, "renewTime": now(), "leaseDurationSeconds": 2 * MISSED_BEATS});
            let mut lease: Value = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec});
            lease.set("metadata", json!({"name": self.role}));
            let path = format!(
                "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{}?fieldManager=evenkeel&force=true",
                self.role
            );
            let request = Request::patch(path).header(CONTENT_TYPE, "application/apply-patch+yaml");
            if let Ok(request) = request.body(boxed(http_body_util::Full::from(lease.to_string()))) {
                route::handle(self.server.clone(), caller.clone(), request).await;
            }
            sleep(SHOW_EVERY).await;
        }
    }
}
