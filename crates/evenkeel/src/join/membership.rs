//! A node's side of joining, and what it keeps of that.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use evenkeel_apiserver::membership::{AUTHORITY, Application, Grant, JOIN, RENEW, REVIVE, SETTINGS};
use evenkeel_cluster::Cluster;
use evenkeel_pki::{Credential, JoinToken, NodeSet, Revival};
use http::header::CONTENT_TYPE;
use ipnet::Ipv4Net;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::access::{self, Access};
use crate::data_dir::DataDir;
use crate::files::{read_json, write_json};
use crate::options::Options;
use crate::pki::{NodeKeys, Pki};
use crate::plan::Plan;

/// What a server tells its nodes at each of their starts.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Settings {
    pub(super) pod_range: Ipv4Net,
    pub(super) service_range: Ipv4Net,
    node_grace_seconds: u32,
    /// The authority that a node's port trusts.
    node_clients: String,
}

impl Settings {
    pub(crate) fn of(plan: &Plan, pki: &Pki) -> Self {
        Self {
            pod_range: plan.fixed.pod_range,
            service_range: plan.fixed.service_range,
            node_grace_seconds: plan.node_grace_seconds,
            node_clients: pki.node_clients.certificate().into(),
        }
    }

    /// A worker's own options, with those that are the server's to choose.
    pub(super) fn impose(&self, options: Options) -> Options {
        Options { node_grace_seconds: Some(self.node_grace_seconds), ..options }
    }
}

/// A server that has proved itself, and has accepted the token.
pub(super) struct Invitation {
    url: String,
    authority: String,
    token: JoinToken,
    pub(super) settings: Settings,
}

impl Invitation {
    pub(super) async fn fetch(url: &str, token: JoinToken) -> Result<Self> {
        let authority = pinned_authority(url, &token).await?;
        let settings = post(&access::anonymous(url, Some(&authority))?, SETTINGS, &token.to_string()).await?;
        Ok(Self { url: url.into(), authority, token, settings })
    }

    pub(super) async fn accept(self, plan: &Plan) -> Result<Membership> {
        let (Self { url, authority, token, settings }, (private, keys)) = (self, NodeSet::generate()?);
        let application =
            Application { token: token.to_string(), name: plan.node_name.clone(), address: plan.node_ip, keys };
        let grant: Grant = post(&access::anonymous(&url, Some(&authority))?, JOIN, &application).await?;
        Ok(Membership { url, authority, settings, credentials: private.with(grant.certificates) })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(super) url: String,
    pub(super) authority: String,
    pub(super) settings: Settings,
    credentials: NodeSet<Credential>,
}

impl Membership {
    pub(crate) fn read(dir: &DataDir) -> Result<Option<Self>> {
        read_json(&dir.membership())
    }

    pub(crate) fn write(&self, dir: &DataDir) -> Result<()> {
        write_json(&dir.membership(), self)
    }

    /// Takes new keys, and the server's present settings.
    pub(crate) async fn renew(&mut self, others: &[SocketAddr], patience: Duration) -> Result<()> {
        let (access, (private, public)) = (self.keys().knowing(others).machine, NodeSet::generate()?);
        let asking = async {
            match post(&access.connect()?, RENEW, &public).await {
                // Whether the certificate has expired is for the server's clock to say.
                Err(error) if !error.downcast_ref().is_some_and(super::removal::is_said_by) => {
                    post(&access.anonymously()?, REVIVE, &Revival::new(&access.credential, public.clone())?).await
                }
                outcome => outcome,
            }
        };
        let grant: Grant =
            tokio::time::timeout(patience, asking).await.map_err(|_| evenkeel_cluster::Error::Timeout)??;
        (self.settings, self.credentials) = (serde_json::from_value(grant.settings)?, private.with(grant.certificates));
        Ok(())
    }

    pub(crate) fn keys(&self) -> NodeKeys {
        let NodeSet { client, edge, serving } = self.credentials.clone();
        let access = |credential| Access {
            server: self.url.clone(),
            others: Vec::new(),
            authority: self.authority.clone(),
            credential,
        };
        let trusted_clients = self.settings.node_clients.clone();
        NodeKeys { machine: access(client), edge: access(edge), serving, trusted_clients }
    }
}

/// The authority of the server at `url`, if it is the one that the token was made for.
pub(super) async fn pinned_authority(url: &str, token: &JoinToken) -> Result<String> {
    let answer = access::anonymous(url, None)?.send(http::Request::get(AUTHORITY).body(Vec::new())?).await;
    let authority = answer.map_err(|error| match error.code() {
        Some(503) => anyhow!("the server at {url} can't serve: {error}"),
        Some(code) => anyhow!("{url} is not an Evenkeel server: it answered {code}"),
        None => anyhow!("cannot reach {url}: {}", anyhow!(error).root_cause()),
    })?;
    ensure!(token.pins(&authority), "the token is for another cluster than the one at {url}, and was not sent");
    Ok(authority)
}

pub(super) async fn post<T: DeserializeOwned>(server: &Cluster, path: &str, body: &impl Serialize) -> Result<T> {
    let request = http::Request::post(path).header(CONTENT_TYPE, "application/json").body(serde_json::to_vec(body)?)?;
    serde_json::from_str(&server.send(request).await?).context("the server's answer can't be read")
}
