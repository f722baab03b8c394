//! Calling the workers that have fallen silent, to tell them where this server is. Its address may have changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::Request;
use tokio::time::{sleep, timeout};

use super::binding;
use crate::http::Body;
use crate::server::Server;
use crate::special::node;
use crate::stored;

const LEASES: &str = "leases.coordination.k8s.io";
/// Longer than a node waits between two renewals of its Lease, by default.
const PERIOD: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 32;

/// At the start, all are called.
pub(crate) async fn run(server: Arc<Server>) {
    let Some(address) = server.config.advertised else { return };
    let mut before = HashMap::new();
    loop {
        let renewal =
            |name: &str| server.store.get(LEASES, &stored::key("kube-node-lease", name)).map(|it| it.revision);
        let now: HashMap<_, _> =
            server.store.list("nodes", "").entries.iter().map(|it| (it.key.to_string(), renewal(&it.key))).collect();
        let is_silent = |name: &String| before.is_empty() || before.get(name) == now.get(name);
        let silent: Vec<_> = now
            .keys()
            .filter(|name| is_silent(name) && binding(&server, name).is_ok_and(|it| it.is_some()))
            .cloned()
            .collect();
        let calls = futures::stream::iter(silent).for_each_concurrent(AT_ONCE, |name| {
            let (server, request) = (server.clone(), Request::post(format!("/server/{address}")).body(Body::default()));
            async move {
                if let Ok(request) = request {
                    let _ = timeout(PATIENCE, node::send(&server, &name, request)).await;
                }
            }
        });
        calls.await;
        before = now;
        sleep(PERIOD).await;
    }
}
