//! Certificate authorities, and the certificates that they issue.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use crate::service::with_first;
use crate::{Binding, Error};

/// Longer than any machine, so that nobody ever has to be given a new one.
const AUTHORITY_LIFETIME: Duration = Duration::days(36_500);
/// An authority with less left is signed anew.
const AUTHORITY_MARGIN: Duration = Duration::days(2 * 365);
const CERTIFICATE_LIFETIME: Duration = Duration::days(365);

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
    /// Of what it issues.
    lifetime: Duration,
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self, Error> {
        let (params, key) = (authority_parameters(name, AUTHORITY_LIFETIME)?, new_key()?);
        Self::load(Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn load(credential: Credential) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(&credential.certificate, KeyPair::from_pem(&credential.key)?)?;
        Ok(Self { credential, issuer, lifetime: CERTIFICATE_LIFETIME })
    }

    /// Has it issue certificates that last for `seconds`, and not for a year.
    pub fn issuing_for(self, seconds: u32) -> Self {
        Self { lifetime: Duration::seconds(seconds.into()), ..self }
    }

    /// The same name and key in a new certificate, if the present one is near its end or hasn't begun. Whoever trusts
    /// either accepts all that both have issued.
    pub fn renewed(&self) -> Result<Option<Credential>, Error> {
        let now = OffsetDateTime::now_utc();
        let name = with_first(self.certificate(), |own| {
            let is_due = own.validity().not_before.to_datetime() > now
                || own.validity().not_after.to_datetime() < now + AUTHORITY_MARGIN;
            Some(own.subject().iter_common_name().next()?.as_str().ok()?.to_owned()).filter(|_| is_due)
        });
        let Some(name) = name else { return Ok(None) };
        let certificate = authority_parameters(&name, AUTHORITY_LIFETIME)?.self_signed(self.key())?.pem();
        Ok(Some(Credential { certificate, key: self.credential.key.clone() }))
    }

    /// The same for as long as its key is.
    pub fn fingerprint(&self) -> String {
        crate::join_token::hash(self.key().public_key_raw())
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

    /// A new key, with a certificate.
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
        let mut params = parameters(name, hosts, self.lifetime)?;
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
    // A start protects nothing, and would lock out a machine whose clock has gone back or was never set.
    (params.not_before, params.not_after) = (OffsetDateTime::UNIX_EPOCH, OffsetDateTime::now_utc() + lifetime);
    Ok(params)
}
