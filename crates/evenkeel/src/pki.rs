//! The cluster's keys. They stay with the supervisor, which gives each process only what it needs.

use std::path::Path;

use anyhow::{Context, Result};
use evenkeel_pki::{Authority, Credential, SigningKey, Usage};

use crate::access::Access;
use crate::data_dir::{read_if_present, write_private};
use crate::plan::Plan;

pub(crate) struct Pki {
    /// Signs the API server's certificate, and those of its clients on this machine.
    pub(crate) cluster: Authority,
    /// The only authority that a node's server trusts, so that no user of the API can reach it directly.
    pub(crate) node_clients: Authority,
    /// The only authority whose certificates aggregated API servers let speak for other users.
    pub(crate) front_proxy: Authority,
    /// Signs for nodes, and CertificateSigningRequests. The control process has its key, so no client trusts it to
    /// vouch for the API.
    pub(crate) signer: Authority,
    pub(crate) signing_key: String,
}

/// What a node's processes prove themselves with.
pub(crate) struct NodeKeys {
    pub(crate) machine: Access,
    pub(crate) edge: Access,
    pub(crate) serving: Credential,
    /// The authority that the node's port trusts.
    pub(crate) trusted_clients: String,
}

impl Pki {
    /// Whether `folder` is a server's.
    pub(crate) fn exists(folder: &Path) -> bool {
        folder.join("cluster.pem").exists()
    }

    /// Makes what is missing.
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            cluster: authority(folder, "cluster")?,
            node_clients: authority(folder, "node-clients")?,
            front_proxy: authority(folder, "front-proxy")?,
            signer: authority(folder, "signer")?,
            signing_key: read_or_make(&folder.join("tokens.key"), || Ok(SigningKey::generate()?))?,
        })
    }

    pub(crate) fn access(&self, plan: &Plan, user: &str, group: &str) -> Result<Access> {
        let credential = self.cluster.issue(&Usage::Client { user, group })?;
        Ok(Access { server: plan.api_url(), authority: self.cluster.certificate().into(), credential })
    }

    pub(crate) fn api_server(&self, plan: &Plan) -> Result<Credential> {
        let service =
            ["", ".default", ".default.svc", ".default.svc.cluster.local"].map(|it| format!("kubernetes{it}"));
        let mut names = [&machine_names(plan)[..], &service].concat();
        names.extend(plan.fixed.service_range.hosts().next().map(|ip| ip.to_string()));
        Ok(self.cluster.issue(&Usage::Server(&names))?)
    }

    /// For the server's own node.
    pub(crate) fn node(&self, plan: &Plan) -> Result<NodeKeys> {
        let name = &plan.node_name;
        Ok(NodeKeys {
            machine: self.access(plan, &format!("system:node:{name}"), "system:nodes")?,
            edge: self.access(plan, &format!("system:evenkeel:edge:{name}"), "system:evenkeel")?,
            serving: self.signer.issue(&Usage::Server(&machine_names(plan)))?,
            trusted_clients: self.node_clients.certificate().into(),
        })
    }
}

fn machine_names(plan: &Plan) -> Vec<String> {
    let mut names = vec!["localhost".into(), "127.0.0.1".into(), plan.node_ip.to_string()];
    // With no node, nothing has vetted the host's name.
    names.extend(evenkeel_kinds::check::names::subdomain(&plan.node_name).ok().map(|()| plan.node_name.clone()));
    names
}

/// The certificate and its key share a file, so that there is never one without the other.
fn authority(folder: &Path, name: &str) -> Result<Authority> {
    let path = folder.join(format!("{name}.pem"));
    let pem = read_or_make(&path, || {
        let Credential { certificate, key } = Authority::generate(&format!("evenkeel-{name}"))?.credential().clone();
        Ok(certificate + &key)
    })?;
    let damaged = || format!("{} is damaged", path.display());
    let (certificate, key) = pem.split_at(pem.find("-----BEGIN PRIVATE KEY").with_context(damaged)?);
    Authority::load(Credential { certificate: certificate.into(), key: key.into() }).with_context(damaged)
}

fn read_or_make(path: &Path, make: impl FnOnce() -> Result<String>) -> Result<String> {
    match read_if_present(path)? {
        Some(text) => Ok(text),
        None => make().and_then(|text| write_private(path, &text).map(|()| text)),
    }
}
