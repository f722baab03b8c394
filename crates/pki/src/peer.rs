//! Who a client certificate says its holder is.

use x509_parser::prelude::{FromDer, X509Certificate};

use crate::Binding;

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    /// The common name.
    pub user: String,
    /// The organizations.
    pub groups: Vec<String>,
    /// In Unix seconds. A connection can outlive the certificate that it was opened with.
    pub expires: i64,
    /// For the certificates of a node that has joined.
    pub node: Option<Binding>,
}

impl Peer {
    /// Reads a certificate that TLS has already verified.
    pub fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        Some(Self {
            user: subject.iter_common_name().last()?.as_str().ok().filter(|name| !name.is_empty())?.to_owned(),
            groups: subject.iter_organization().filter_map(|group| group.as_str().ok()).map(String::from).collect(),
            expires: certificate.validity().not_after.timestamp(),
            node: subject.iter_organizational_unit().find_map(|unit| Binding::decode(unit.as_str().ok()?)),
        })
    }
}
