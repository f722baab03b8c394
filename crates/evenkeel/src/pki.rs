//! The cluster's keys. They stay with the supervisor, which gives each process only what it needs.

use std::path::Path;

use anyhow::{Context, Result};
use evenkeel_pki::{Authority, Credential, SigningKey, Usage};

use crate::access::Access;
use crate::data_dir::DataDir;
use crate::files::{read_if_present, write_private};
use crate::plan::Plan;

pub(crate) const FILES: [&str; 5] = ["cluster.pem", "node-clients.pem", "front-proxy.pem", "signer.pem", "tokens.key"];

pub(crate) type Files = std::collections::BTreeMap<String, String>;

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

impl NodeKeys {
    /// With the servers to turn to when its own fails.
    pub(crate) fn knowing(mut self, others: &[std::net::SocketAddr]) -> Self {
        (self.machine.others, self.edge.others) = (others.into(), others.into());
        self
    }
}

impl Pki {
    /// Whether `folder` is a server's.
    pub(crate) fn exists(folder: &Path) -> bool {
        folder.join("cluster.pem").exists()
    }

    /// Makes what is missing, and signs an authority anew that is near its end.
    pub(crate) fn open(folder: &Path, plan: &Plan) -> Result<Self> {
        let authority = |name| Ok::<_, anyhow::Error>(authority(folder, name)?.issuing_for(plan.certificate_seconds));
        Ok(Self {
            cluster: authority("cluster")?,
            node_clients: authority("node-clients")?,
            front_proxy: authority("front-proxy")?,
            signer: authority("signer")?,
            signing_key: read_or_make(&folder.join("tokens.key"), || Ok(SigningKey::generate()?))?,
        })
    }

    /// Its files by their names, for a backup or another server.
    pub(crate) fn export(folder: &Path) -> Result<Files> {
        FILES
            .into_iter()
            .map(|name| {
                Ok((
                    name.into(),
                    read_if_present(&folder.join(name))?
                        .with_context(|| format!("{} lacks {name}", folder.display()))?,
                ))
            })
            .collect()
    }

    /// The file by which a server is known comes last.
    pub(crate) fn import(folder: &Path, files: &Files) -> Result<()> {
        FILES.into_iter().rev().try_for_each(|name| {
            write_private(&folder.join(name), files.get(name).with_context(|| format!("{name} is missing"))?)
        })
    }

    /// What tells the cluster of these files from any other.
    pub(crate) fn identity(files: &Files) -> Result<String> {
        Ok(parse(files.get(FILES[0]).context("the cluster's authority is missing")?)?.fingerprint())
    }

    /// For the processes that are to have the same authorities.
    pub(crate) fn certificates(&self) -> [&str; 4] {
        [&self.cluster, &self.node_clients, &self.front_proxy, &self.signer].map(Authority::certificate)
    }

    pub(crate) fn access(&self, plan: &Plan, user: &str, group: &str) -> Result<Access> {
        let credential = self.cluster.issue(&Usage::Client { user, group })?;
        Ok(Access {
            server: plan.api_url(),
            others: Vec::new(),
            authority: self.cluster.certificate().into(),
            credential,
        })
    }

    /// Also writes the kubeconfig with it.
    pub(crate) fn administrator(&self, dir: &DataDir, plan: &Plan) -> Result<Access> {
        let admin = self.access(plan, "system:admin", "system:masters")?;
        write_private(&dir.kubeconfig(), &admin.kubeconfig()).map(|()| admin)
    }

    pub(crate) fn api_server(&self, plan: &Plan) -> Result<Credential> {
        let service =
            ["", ".default", ".default.svc", ".default.svc.cluster.local"].map(|it| format!("kubernetes{it}"));
        let mut names = [&machine_names(plan)[..], &service, &plan.api_names].concat();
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
    let joined = |own: &Credential| [&*own.certificate, &own.key].concat();
    let pem = read_or_make(&path, || Ok(joined(Authority::generate(&format!("evenkeel-{name}"))?.credential())))?;
    let authority = parse(&pem).with_context(|| format!("{} is damaged", path.display()))?;
    let Some(renewed) = authority.renewed()? else { return Ok(authority) };
    write_private(&path, &joined(&renewed))?;
    Ok(Authority::load(renewed)?)
}

fn parse(pem: &str) -> Result<Authority> {
    let (certificate, key) = pem.split_at(pem.find("-----BEGIN PRIVATE KEY").context("it has no key")?);
    Ok(Authority::load(Credential { certificate: certificate.into(), key: key.into() })?)
}

fn read_or_make(path: &Path, make: impl FnOnce() -> Result<String>) -> Result<String> {
    match read_if_present(path)? {
        Some(text) => Ok(text),
        None => make().and_then(|text| write_private(path, &text).map(|()| text)),
    }
}
