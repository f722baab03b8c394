//! One user's way to the API over TLS.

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

    /// Assembled by hand because kube's own client leaves Nagle's algorithm on, which can hold a request for 40 ms.
    pub(crate) fn connect(&self) -> Result<Cluster> {
        // It fails only if it has been done.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let mut config = kube::Config::new(self.server.parse()?);
        config.root_cert = Some(vec![CertificateDer::from_pem_slice(self.authority.as_bytes())?.to_vec()]);
        config.auth_info.client_certificate_data = Some(STANDARD.encode(&self.credential.certificate));
        config.auth_info.client_key_data = Some(STANDARD.encode(&self.credential.key).into());
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
        Ok(Cluster::new(kube::Client::new(config.base_uri_layer().layer(client), "default")))
    }
}
