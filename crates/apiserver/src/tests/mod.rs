//! Whole requests against a server with a real store, without the network.

mod access;
mod acknowledgements;
mod builds;
mod certificates;
mod constraints;
mod definitions;
mod eviction;
mod extensions;
mod hook;
mod images;
mod login;
mod membership;
mod nodes;
mod openapi;
mod operations;
mod pod_security;
mod policies;
mod projects;
mod properties;
mod proxy;
mod quota;
mod reads;
mod routes;
mod templates;
mod tenancy;
mod versions;
mod webhooks;
mod writes;

use std::sync::Arc;

use bytes::Bytes;
use evenkeel_pki::{Authority, SigningKey};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::access::{Caller, User};
use crate::http::{Response, boxed};
use crate::{ApiServer, Config, FrontProxy, route};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PODS: &str = "/api/v1/namespaces/default/pods";
const MERGE: (&str, &str) = ("content-type", "application/merge-patch+json");

struct Api {
    server: ApiServer,
    folder: TempDir,
}

impl Api {
    async fn start() -> Self {
        let api = Self::open(TempDir::new().unwrap()).await;
        api.create("/api/v1/namespaces/default/serviceaccounts", named("default")).await;
        api
    }

    async fn open(folder: TempDir) -> Self {
        // A restart keeps it, as a real one does.
        static AUTHORITY: std::sync::LazyLock<Authority> =
            std::sync::LazyLock::new(|| Authority::generate("test").unwrap());
        static KEYS: std::sync::LazyLock<evenkeel_store::Keys> =
            std::sync::LazyLock::new(|| evenkeel_store::Keys::generate().unwrap());
        let authority = &*AUTHORITY;
        let config = Config {
            version: "0.0.0",
            store: evenkeel_store::Config {
                place: evenkeel_store::Place::File(folder.path().join("store.db")),
                identity: String::new(),
                keys: KEYS.clone(),
                secret: crate::SECRET_COLLECTIONS,
                may_create: true,
                set_aside: None,
            },
            own: crate::servers::Identity {
                id: "one".into(),
                name: "server".into(),
                saved_key: tokio::sync::watch::channel(1).1,
                tls: Arc::new(evenkeel_pki::client_config(authority.certificate(), None).unwrap()),
            },
            audit_log: folder.path().join("audit.log"),
            signing_key: SigningKey::load(&SigningKey::generate().unwrap()).unwrap(),
            node_tls: Arc::new(evenkeel_pki::client_config(authority.certificate(), None).unwrap()),
            front_proxy: FrontProxy {
                tls: evenkeel_pki::client_config(authority.certificate(), None).unwrap(),
                authority: authority.certificate().into(),
                user_authorities: authority.certificate().into(),
            },
            joining: crate::membership::Config {
                authority: authority.certificate().into(),
                signer: Arc::new(Authority::generate("signer").unwrap()),
                settings: json!({"range": 1}),
                own_node: Some("server".into()),
                most_nodes: 3,
            },
            advertised: Some("192.0.2.1:6443".parse().unwrap()),
            pod_range: "10.128.0.0/14".parse().unwrap(),
            node_prefix_len: 23,
            route_domain: None,
            service_range: "172.30.0.0/28".parse().unwrap(),
            reserved_addresses: vec!["172.30.0.10".parse().unwrap()],
            node_ports: 30000..=32767,
            patience: evenkeel_acknowledge::DEFAULT_PATIENCE,
            registry: None,
            sites: Vec::new(),
            parts: Vec::new(),
        };
        Self { server: ApiServer::start(config).await.unwrap(), folder }
    }

    async fn restart(self) -> Self {
        self.server.stop().await;
        Self::open(self.folder).await
    }

    /// `line` is a method and a path. With an `authorization` header, the caller has no certificate.
    async fn send(&self, line: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = http::Request::builder().method(method).uri(path);
        for (name, value) in headers.iter().filter(|(_, value)| !value.is_empty()) {
            request = request.header(*name, *value);
        }
        let remote = headers.iter().any(|(name, _)| *name == "authorization");
        let caller = if remote { Caller::remote(None) } else { Caller::local(User::administrator("tester")) };
        route::handle(self.server.0.clone(), Arc::new(caller), request.body(boxed(Full::new(body.into()))).unwrap())
            .await
    }

    async fn ask(&self, line: &str, headers: &[(&str, &str)], body: &Value) -> (u16, Value) {
        let response = self.send(line, headers, if body.is_null() { String::new() } else { body.to_string() }).await;
        let code = response.status().as_u16();
        (code, serde_json::from_slice(&response.into_body().collect().await.unwrap().to_bytes()).unwrap_or_default())
    }

    async fn ok(&self, line: &str, headers: &[(&str, &str)], body: &Value) -> Value {
        let (code, answer) = self.ask(line, headers, body).await;
        assert!((200..300).contains(&code), "{line}: {answer}");
        answer
    }

    /// The code, and the refusal's message or else the warnings.
    async fn told(&self, line: &str, headers: &[(&str, &str)], body: &Value) -> (u16, String) {
        let (head, body) = self.send(line, headers, body.to_string()).await.into_parts();
        let answer: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
        let warnings = head.headers.get_all("warning").iter();
        let warnings: Vec<String> = warnings.map(|it| serde_json::from_slice(&it.as_bytes()[6..]).unwrap()).collect();
        (head.status.as_u16(), answer["message"].as_str().map_or_else(|| warnings.join("\n"), String::from))
    }

    async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), &[], &Value::Null).await
    }

    async fn code(&self, line: &str, headers: &[(&str, &str)]) -> u16 {
        self.ask(line, headers, &Value::Null).await.0
    }

    async fn create(&self, collection: &str, object: Value) -> Value {
        self.ok(&format!("POST {collection}"), &[], &object).await
    }

    async fn patch(&self, path: &str, patch: Value) -> Value {
        self.ok(&format!("PATCH {path}"), &[MERGE], &patch).await
    }
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "a", "image": "a"}]}})
}
