//! The certificates of a node that has joined. Its keys never leave it.

use rcgen::{KeyPair, SubjectPublicKeyInfo};
use serde::{Deserialize, Serialize};

use crate::{Authority, Credential, Error, Usage};

const UNIT_PREFIX: &str = "evenkeel-node/";

/// The one Node object for which a certificate holds. A later node of the same name has another UID.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub name: String,
    pub uid: String,
}

impl Binding {
    /// The only name in the node's serving certificate. A node chooses its own name and address, so neither is proof.
    pub fn server_name(&self) -> String {
        format!("{}.node.evenkeel.invalid", self.uid)
    }

    pub(crate) fn encode(&self) -> String {
        format!("{UNIT_PREFIX}{}/{}", self.name, self.uid)
    }

    pub(crate) fn decode(unit: &str) -> Option<Self> {
        let (name, uid) = unit.strip_prefix(UNIT_PREFIX)?.split_once('/')?;
        Some(Self { name: name.into(), uid: uid.into() })
    }
}

/// One key or certificate for each of a node's identities.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeSet<T = String> {
    pub client: T,
    pub edge: T,
    pub serving: T,
}

impl<T> NodeSet<T> {
    fn try_map<U>(&self, make: impl Fn(&T) -> Result<U, Error>) -> Result<NodeSet<U>, Error> {
        Ok(NodeSet { client: make(&self.client)?, edge: make(&self.edge)?, serving: make(&self.serving)? })
    }
}

impl NodeSet {
    /// New private keys, and their public halves.
    pub fn generate() -> Result<(Self, Self), Error> {
        let each = NodeSet { client: (), edge: (), serving: () };
        let keys = each.try_map(|()| Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))?;
        Ok((keys.try_map(|key| Ok(key.serialize_pem()))?, keys.try_map(|key| Ok(key.public_key_pem()))?))
    }

    /// Whether these are public keys that can be certified.
    pub fn check(&self) -> Result<(), Error> {
        self.public_keys().map(drop)
    }

    /// Pairs these private keys with their certificates.
    pub fn with(self, certificates: Self) -> NodeSet<Credential> {
        NodeSet {
            client: Credential { certificate: certificates.client, key: self.client },
            edge: Credential { certificate: certificates.edge, key: self.edge },
            serving: Credential { certificate: certificates.serving, key: self.serving },
        }
    }

    fn public_keys(&self) -> Result<NodeSet<SubjectPublicKeyInfo>, Error> {
        self.try_map(|pem| Ok(SubjectPublicKeyInfo::from_pem(pem)?))
    }
}

impl Authority {
    /// Certificates for a node's public keys. The node has no say in what they state.
    pub fn certify_node(&self, node: &Binding, keys: &NodeSet) -> Result<NodeSet, Error> {
        let keys = keys.public_keys()?;
        let client = |key, prefix: &str, group| {
            self.certify(key, &Usage::Client { user: &format!("{prefix}:{}", node.name), group }, Some(node))
        };
        Ok(NodeSet {
            client: client(&keys.client, "system:node", "system:nodes")?,
            edge: client(&keys.edge, "system:evenkeel:edge", "system:evenkeel")?,
            serving: self.certify(&keys.serving, &Usage::Server(&[node.server_name()]), None)?,
        })
    }
}
