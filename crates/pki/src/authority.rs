//! Certificate authorities, and the certificates that they issue.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use crate::{Binding, Error};

const AUTHORITY_LIFETIME: Duration = Duration::days(3650);
const CERTIFICATE_LIFETIME: Duration = Duration::days(365);
/// Certificates start a little early, for machines whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::hours(1);

/// A certificate with its private key, both in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

/// What a certificate is for.
pub enum Usage<'a> {
    /// Serving these host names and addresses.
    Server(&'a [String]),
    /// Being this user, in this group.
    Client { user: &'a str, group: &'a str },
}

pub struct Authority {
    credential: Credential,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self, Error> {
        let (params, key) = (authority_parameters(name, AUTHORITY_LIFETIME)?, new_key()?);
        Self::load(Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn load(credential: Credential) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(&credential.certificate, KeyPair::from_pem(&credential.key)?)?;
        Ok(Self { credential, issuer })
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    pub(crate) fn key(&self) -> &KeyPair {
        self.issuer.key()
    }

    pub(crate) fn issuer(&self) -> &Issuer<'static, KeyPair> {
        &self.issuer
    }

    /// What to trust, in PEM.
    pub fn certificate(&self) -> &str {
        &self.credential.certificate
    }

    /// A new key, with a certificate that is valid for a year.
    pub fn issue(&self, usage: &Usage) -> Result<Credential, Error> {
        let key = new_key()?;
        Ok(Credential { certificate: self.certify(&key, usage, None)?, key: key.serialize_pem() })
    }

    pub(crate) fn certify(
        &self,
        key: &impl PublicKeyData,
        usage: &Usage,
        node: Option<&Binding>,
    ) -> Result<String, Error> {
        let (name, hosts, purpose) = match usage {
            Usage::Server(hosts) => ("evenkeel", *hosts, ExtendedKeyUsagePurpose::ServerAuth),
            Usage::Client { user, .. } => (*user, &[][..], ExtendedKeyUsagePurpose::ClientAuth),
        };
        let mut params = parameters(name, hosts, CERTIFICATE_LIFETIME)?;
        if let Usage::Client { group, .. } = usage {
            params.distinguished_name.push(DnType::OrganizationName, *group);
        }
        if let Some(node) = node {
            params.distinguished_name.push(DnType::OrganizationalUnitName, node.encode());
        }
        params.extended_key_usages.push(purpose);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

pub(crate) fn new_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub(crate) fn authority_parameters(name: &str, lifetime: Duration) -> Result<CertificateParams, Error> {
    let mut params = parameters(name, &[], lifetime)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
    Ok(params)
}

pub(crate) fn parameters(name: &str, hosts: &[String], lifetime: Duration) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + lifetime);
    Ok(params)
}
