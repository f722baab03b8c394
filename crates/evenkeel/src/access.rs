//! One user's way to the API over TLS.

use std::net::SocketAddr;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_cluster::Cluster;
use evenkeel_pki::Credential;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use crate::line::Line;

/// A name in the API server's certificate, whatever address or relay leads to it.
pub(crate) const API_NAME: &str = "kubernetes.default.svc";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) server: String,
    /// To turn to when that fails.
    pub(crate) others: Vec<SocketAddr>,
    pub(crate) authority: String,
    pub(crate) credential: Credential,
}

impl Access {
    pub(crate) fn kubeconfig(&self) -> String {
        let Self { server, authority, credential, .. } = self;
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
        Ok(self.line()?.cluster(|| {}))
    }

    pub(crate) fn line(&self) -> Result<Line> {
        Line::new(&self.config()?, &self.others)
    }

    /// Has a line go on with this certificate and these servers.
    pub(crate) fn take_over(&self, line: &Line) -> Result<()> {
        line.change(&self.config()?, &self.others)
    }

    fn config(&self) -> Result<kube::Config> {
        let mut config = trusting(&self.server, &self.authority)?;
        config.auth_info.client_certificate_data = Some(STANDARD.encode(&self.credential.certificate));
        config.auth_info.client_key_data = Some(STANDARD.encode(&self.credential.key).into());
        Ok(config)
    }

    /// To the same servers, for one whose certificate they would refuse.
    pub(crate) fn anonymously(&self) -> Result<Cluster> {
        Ok(Line::new(&trusting(&self.server, &self.authority)?, &self.others)?.cluster(|| {}))
    }
}

/// Without credentials. Without an `authority` anybody may answer, so nothing secret may be sent.
pub(crate) fn anonymous(server: &str, authority: Option<&str>) -> Result<Cluster> {
    let mut config = authority.map_or_else(|| Ok(kube::Config::new(server.parse()?)), |it| trusting(server, it))?;
    if authority.is_none() {
        // An empty list keeps kube from looking for the system's authorities, which a machine may lack.
        (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
    }
    Ok(Line::new(&config, &[])?.cluster(|| {}))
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
