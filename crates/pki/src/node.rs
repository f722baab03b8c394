//! The certificates of a node that has joined. Its keys never leave it.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rcgen::{KeyPair, SigningKey, SubjectPublicKeyInfo};
use serde::{Deserialize, Serialize};

use crate::service::with_first;
use crate::{Authority, Credential, Error, Peer, Usage};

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

/// Asks for certificates with one that has expired, which TLS would refuse. It is of use only to the new keys' holder.
#[derive(Serialize, Deserialize)]
pub struct Revival {
    certificate: String,
    pub keys: NodeSet,
    /// Of those, by the certificate's key.
    signature: Vec<u8>,
}

impl Revival {
    pub fn new(old: &Credential, keys: NodeSet) -> Result<Self, Error> {
        let signature = KeyPair::from_pem(&old.key)?.sign(Self::message(&keys).as_bytes())?;
        Ok(Self { certificate: old.certificate.clone(), keys, signature })
    }

    fn message(keys: &NodeSet) -> String {
        format!("evenkeel revival\n{}\n{}\n{}", keys.client, keys.edge, keys.serving)
    }

    /// Who has sent it, if `issuer` once vouched for them.
    pub fn sender(&self, issuer: &Authority) -> Option<Peer> {
        with_first(issuer.certificate(), |authority| {
            with_first(&self.certificate, |old| {
                old.verify_signature(Some(authority.public_key())).ok()?;
                let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &old.public_key().subject_public_key.data);
                key.verify(Self::message(&self.keys).as_bytes(), &self.signature).ok()?;
                Peer::of(old.as_raw())
            })
        })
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
