//! One user's way to the API over TLS.

use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_cluster::Cluster;
use evenkeel_pki::Credential;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use tower::Layer;
use tower::util::MapResponseLayer;

/// A name in the API server's certificate, whatever address or relay leads to it.
pub(crate) const API_NAME: &str = "kubernetes.default.svc";
/// A connection that the other end hasn't confirmed for this long is given up.
const DEAD_AFTER: Duration = Duration::from_secs(15);
const PROBE_EVERY: Duration = Duration::from_secs(5);
/// The kernel's own attempts grow ever further apart, and would be slow to find that a partition has ended.
const CONNECT_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) server: String,
    pub(crate) authority: String,
    pub(crate) credential: Credential,
}

impl Access {
    pub(crate) fn kubeconfig(&self) -> String {
        let Self { server, authority, credential } = self;
        let [authority, certificate, key] =
            [authority, &credential.certificate, &credential.key].map(|pem| STANDARD.encode(pem));
        format!(
            "apiVersion: v1
kind: Config
clusters:
- name: evenkeel
  cluster:
    server: {server}
    certificate-authority-data: {authority}
users:
- name: evenkeel-admin
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
contexts:
- name: evenkeel
  context:
    cluster: evenkeel
    user: evenkeel-admin
    namespace: default
current-context: evenkeel
"
        )
    }

    pub(crate) fn connect(&self) -> Result<Cluster> {
        self.connect_telling(|| {})
    }

    /// Calls `unauthorized` whenever the server doesn't accept the certificate.
    pub(crate) fn connect_telling(&self, unauthorized: impl Fn() + Clone + Send + 'static) -> Result<Cluster> {
        let mut config = trusting(&self.server, &self.authority)?;
        config.auth_info.client_certificate_data = Some(STANDARD.encode(&self.credential.certificate));
        config.auth_info.client_key_data = Some(STANDARD.encode(&self.credential.key).into());
        assemble(&config, unauthorized)
    }
}

/// Without credentials. Without an `authority` anybody may answer, so nothing secret may be sent.
pub(crate) fn anonymous(server: &str, authority: Option<&str>) -> Result<Cluster> {
    let mut config = authority.map_or_else(|| Ok(kube::Config::new(server.parse()?)), |it| trusting(server, it))?;
    if authority.is_none() {
        // An empty list keeps kube from looking for the system's authorities, which a machine may lack.
        (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
    }
    assemble(&config, || {})
}

pub(crate) fn choose_cryptography() {
    // It fails only if it has been done.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

fn trusting(server: &str, authority: &str) -> Result<kube::Config> {
    let mut config = kube::Config::new(server.parse()?);
    config.root_cert = Some(vec![CertificateDer::from_pem_slice(authority.as_bytes())?.to_vec()]);
    config.tls_server_name = Some(API_NAME.into());
    Ok(config)
}

/// By hand, because kube's own client leaves Nagle's algorithm on, which can hold a request for 40 ms, and takes
/// minutes to notice a dead peer.
fn assemble(config: &kube::Config, unauthorized: impl Fn() + Clone + Send + 'static) -> Result<Cluster> {
    choose_cryptography();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIME));
    tcp.set_keepalive(Some(PROBE_EVERY));
    tcp.set_keepalive_interval(Some(PROBE_EVERY));
    tcp.set_tcp_user_timeout(Some(DEAD_AFTER));
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let telling = MapResponseLayer::new(move |answer: http::Response<hyper::body::Incoming>| {
        if answer.status() == http::StatusCode::UNAUTHORIZED {
            unauthorized();
        }
        answer
    });
    Ok(Cluster::new(kube::Client::new(config.base_uri_layer().layer(telling.layer(client)), "default")))
}
