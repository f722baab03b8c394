//! The API server and the controllers together, with control over when news arrives.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_acknowledge::ANNOTATION;
use evenkeel_apiserver::{ApiServer, FrontProxy, membership, servers};
use evenkeel_cluster::{Cluster, Key, Typed};
use evenkeel_controllers::Arrivals;
use evenkeel_pki::{Authority, SigningKey, client_config};
use evenkeel_store::Keys;
use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{Endpoints, Node, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{RwLock, watch};
use tower::Service as _;

use crate::storage::Storage;

const FOR_EVER: Duration = Duration::from_secs(3600);

/// A ReplicaSet of two pods behind the Service `web`.
struct Bench {
    cluster: Cluster,
    /// While this is held, the controllers hear nothing of Endpoints and EndpointSlices.
    news: Arc<RwLock<()>>,
    _folder: TempDir,
}

async fn start_server(folder: &TempDir, signer: &Arc<Authority>) -> ApiServer {
    let (authority, tls) = (signer.certificate().to_owned(), || client_config(signer.certificate(), None).unwrap());
    let config = evenkeel_apiserver::Config {
        version: "0.0.0",
        store: Storage::new(Keys::generate().unwrap(), None, false).unwrap().config(folder.path(), "test").unwrap().0,
        own: servers::Identity {
            id: "1".into(),
            name: "server".into(),
            saved_key: watch::channel(1).1,
            tls: Arc::new(tls()),
        },
        audit_log: folder.path().join("audit"),
        signing_key: SigningKey::load(&SigningKey::generate().unwrap()).unwrap(),
        node_tls: Arc::new(tls()),
        front_proxy: FrontProxy { tls: tls(), authority: authority.clone(), user_authorities: authority.clone() },
        joining: membership::Config {
            authority,
            signer: signer.clone(),
            settings: Value::Null,
            own_node: None,
            most_nodes: 1,
        },
        advertised: None,
        pod_range: "10.128.0.0/14".parse().unwrap(),
        node_prefix_len: 23,
        route_domain: None,
        service_range: "172.30.0.0/24".parse().unwrap(),
        reserved_addresses: Vec::new(),
        node_ports: 30000..=30001,
        patience: FOR_EVER,
        registry: None,
        sites: Vec::new(),
        parts: Vec::new(),
    };
    ApiServer::start(config).await.unwrap()
}

fn lagging(api: &ApiServer, news: &Arc<RwLock<()>>) -> Cluster {
    let (mut api, news) = (api.local("controllers"), news.clone());
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let uri = request.uri().to_string();
        let news = if uri.contains("/endpoints") && uri.contains("watch=") { news.clone() } else { Arc::default() };
        let (answer, hold) = (api.call(request), move |frame| {
            let news = news.clone();
            async move { (frame, news.read().await).0 }
        });
        async { Ok::<_, Infallible>(answer.await?.map(|body| StreamBody::new(BodyStream::new(body).then(hold)))) }
    });
    Cluster::new(kube::Client::new(service, "default"))
}

impl Bench {
    async fn start() -> Self {
        let (folder, signer, news) =
            (TempDir::new().unwrap(), Arc::new(Authority::generate("test").unwrap()), Arc::default());
        let api = start_server(&folder, &signer).await;
        let config = evenkeel_controllers::Config {
            root_ca_pem: String::new(),
            signer,
            pod_range: "10.128.0.0/14".parse().unwrap(),
            node_prefix_len: 23,
            node_grace: FOR_EVER,
            import_period: FOR_EVER,
            reserved_ports: Default::default(),
            arrivals: Arrivals::new(FOR_EVER),
        };
        tokio::spawn(evenkeel_controllers::run(lagging(&api, &news), config));
        let this =
            Self { cluster: Cluster::new(kube::Client::new(api.local("tester"), "default")), news, _folder: folder };
        let (metadata, labels) = (json!({"name": "web"}), json!({"app": "web"}));
        let service = json!({"metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 80}]}});
        this.cluster.api::<Service>().create("default", &service).await.unwrap();
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
        this.cluster.api::<ReplicaSet>().create("default", &json!({"metadata": metadata, "spec": spec})).await.unwrap();
        this.until::<Pod>(r#""generateName":"web-""#, 2).await;
        this
    }

    async fn count<K: Typed>(&self, text: &str) -> usize {
        let page = self.cluster.api::<K>().list("default", "", "").await.unwrap();
        page.items().map(|item| item.matches(text).count()).sum()
    }

    /// Waits until the objects of a kind hold `text` this many times.
    async fn until<K: Typed>(&self, text: &str, times: usize) {
        for _ in 0..6000 {
            if self.count::<K>(text).await == times {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("{text} isn't in the {}s {times} times", K::KIND);
    }

    async fn set_ready(&self, ready: &str) {
        let api = self.cluster.api::<Pod>();
        for (number, pod) in (1..).zip(api.list("default", "", "").await.unwrap().items()) {
            let status =
                json!({"podIP": format!("10.128.0.{number}"), "conditions": [{"type": "Ready", "status": ready}]});
            let key = Key::of(&serde_json::from_str::<Pod>(pod).unwrap().metadata);
            api.merge_status(&key, &json!({"status": status})).await.unwrap();
        }
    }
}

#[tokio::test]
async fn endpoints_settle_after_a_flap_that_outran_their_watch() {
    let bench = Bench::start().await;
    bench.set_ready("True").await;
    bench.until::<EndpointSlice>(r#""ready":true"#, 2).await;
    bench.until::<Endpoints>(r#""ip":"#, 2).await;
    let frozen = bench.news.write().await;
    bench.set_ready("False").await;
    bench.until::<Endpoints>(r#""notReadyAddresses":["#, 1).await;
    bench.set_ready("True").await;
    drop(frozen);
    bench.until::<EndpointSlice>(r#""ready":true"#, 2).await;
    bench.until::<Endpoints>(r#""notReadyAddresses":["#, 0).await;
}

#[tokio::test]
async fn a_ready_pod_counts_only_once_no_ready_node_is_behind() {
    let bench = Bench::start().await;
    let (nodes, status) =
        (bench.cluster.api::<Node>(), |ready| json!({"conditions": [{"type": "Ready", "status": ready}]}));
    let metadata = json!({"name": "silent", "annotations": {ANNOTATION: "proxy"}});
    nodes.create("", &json!({"metadata": metadata, "status": status("True")})).await.unwrap();
    bench.set_ready("True").await;
    bench.until::<EndpointSlice>(r#""ready":true"#, 2).await;
    // A status of the next generation is made from pods at least as new as those in the slices.
    let change = json!({"spec": {"template": {"metadata": {"annotations": {"a": "b"}}}}});
    bench.cluster.api::<ReplicaSet>().merge(&Key::new("default", "web"), &change).await.unwrap();
    bench.until::<ReplicaSet>(r#""observedGeneration":2"#, 1).await;
    assert_eq!(bench.count::<ReplicaSet>(r#""readyReplicas":"#).await, 0);
    nodes.merge_status(&Key::global("silent"), &json!({"status": status("False")})).await.unwrap();
    bench.until::<ReplicaSet>(r#""readyReplicas":2"#, 1).await;
}
