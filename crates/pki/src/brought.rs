//! Certificates and keys that users bring, which may be anything.

use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

/// No message quotes the input, which may hold a key.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("there is no certificate in PEM")]
    NoCertificate,
    #[error("a certificate is damaged")]
    Damaged,
    #[error("there is no unencrypted private key in PEM")]
    NoKey,
    #[error("the key must be RSA of 2048 to 8192 bits, ECDSA or Ed25519")]
    KeyType,
    #[error("the key doesn't belong to the first certificate")]
    Mismatch,
}

/// One or more.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Unusable> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let all = all.ok().filter(|all| all.iter().all(|der| X509Certificate::from_der(der).is_ok()));
    Some(all.ok_or(Unusable::Damaged)?).filter(|all| !all.is_empty()).ok_or(Unusable::NoCertificate)
}

/// What a server presents. `issuers` may be empty, and so may `key` if `certificate` holds it too.
pub fn identity(certificate: &str, key: &str, issuers: &str) -> Result<CertifiedKey, Unusable> {
    let mut chain = certificates(certificate)?;
    if !issuers.is_empty() {
        let more = Vec::from_iter(certificates(issuers)?.into_iter().filter(|it| !chain.contains(it)));
        chain.extend(more);
    }
    let key = if key.is_empty() { certificate } else { key };
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| Unusable::NoKey)?;
    let key = aws_lc_rs::sign::any_supported_type(&key).map_err(|_| Unusable::KeyType)?;
    // rustls would compare them too, but only for a certificate of version 3, and `openssl x509` makes version 1.
    let leaf = chain.first().and_then(|der| X509Certificate::from_der(der).ok()).ok_or(Unusable::Damaged)?.1;
    if key.public_key().is_some_and(|own| *own != *leaf.public_key().raw) {
        return Err(Unusable::Mismatch);
    }
    Ok(CertifiedKey::new(chain, key))
}

/// The authorities to trust.
pub fn anchors(pem: &str) -> Result<RootCertStore, Unusable> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|it| roots.add(it)).map_err(|_| Unusable::Damaged)?;
    Ok(roots)
}

/// The common name of whoever signed the first certificate.
pub fn issuer_name(pem: &str) -> Option<String> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    let (_, first) = X509Certificate::from_der(&der).ok()?;
    Some(first.issuer().iter_common_name().next()?.as_str().ok()?.to_owned())
}

/// When a certificate in DER ends, in seconds of Unix time.
pub fn expiry(der: &[u8]) -> Option<i64> {
    Some(X509Certificate::from_der(der).ok()?.1.validity().not_after.timestamp())
}

/// The hosts that a certificate in DER is for: its alternative names or, without any, its common name.
pub fn names(der: &[u8]) -> Vec<String> {
    let Ok((_, own)) = X509Certificate::from_der(der) else { return Vec::new() };
    let alternatives = own.subject_alternative_name().ok().flatten().into_iter().flat_map(|it| &it.value.general_names);
    let hosts: Vec<_> = alternatives
        .filter_map(|it| if let GeneralName::DNSName(name) = it { Some((*name).into()) } else { None })
        .collect();
    if hosts.is_empty() {
        own.subject().iter_common_name().filter_map(|it| it.as_str().ok().map(String::from)).collect()
    } else {
        hosts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Authority, Usage};

    #[test]
    fn each_fault_of_an_identity_is_named() {
        let authority = Authority::generate("shop").unwrap();
        let [own, other] = [(); 2].map(|()| authority.issue(&Usage::Server(&["a.example".into()])).unwrap());
        let both = format!("{}{}", own.key, own.certificate).replace('\n', "\r\n");
        let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        for (certificate, key, issuers, expected) in [
            (&*own.certificate, &*own.key, authority.certificate(), Ok(2)),
            (&both, "", &own.certificate, Ok(1)),
            ("", &own.key, "", Err(Unusable::NoCertificate)),
            (damaged, &own.key, "", Err(Unusable::Damaged)),
            (&own.certificate, &own.key, damaged, Err(Unusable::Damaged)),
            (&own.certificate, "", "", Err(Unusable::NoKey)),
            (&own.certificate, &damaged.replace("CERTIFICATE", "PRIVATE KEY"), "", Err(Unusable::KeyType)),
            (&own.certificate, &other.key, "", Err(Unusable::Mismatch)),
        ] {
            assert_eq!(identity(certificate, key, issuers).map(|it| it.cert.len()), expected);
        }
        assert_eq!(issuer_name(&own.certificate).unwrap(), "shop");
    }
}
