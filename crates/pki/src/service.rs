//! The authority for Services' certificates, which replaces itself without a moment of distrust.

use std::collections::BTreeSet;

use rcgen::{ExtendedKeyUsagePurpose, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::Duration;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::authority::{authority_parameters, new_key, parameters};
use crate::{Authority, Credential, Error, expiry};

const LIFETIME: Duration = Duration::days(790);
const CERTIFICATE_LIFETIME: Duration = Duration::days(730);

pub struct ServiceAuthority {
    authority: Authority,
    /// What to trust: this authority, then the one before it.
    pub bundle: String,
    /// This authority's certificate as signed by the one before, for clients that still have the earlier bundle.
    pub bridge: Option<String>,
}

impl ServiceAuthority {
    /// Times are in Unix seconds.
    pub fn generate(now: i64, predecessor: Option<&Self>) -> Result<Self, Error> {
        let params = authority_parameters(&format!("openshift-service-serving-signer@{now}"), LIFETIME)?;
        let key = new_key()?;
        let credential = Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        let earlier = predecessor.map(|it| &it.authority);
        let bridge = earlier.map(|it| params.signed_by(&key, it.issuer())).transpose()?.map(|it| it.pem());
        let bundle = [credential.certificate.as_str(), earlier.map_or("", Authority::certificate)].concat();
        Self::load(credential, bundle, bridge)
    }

    pub fn load(credential: Credential, bundle: String, bridge: Option<String>) -> Result<Self, Error> {
        Ok(Self { authority: Authority::load(credential)?, bundle, bridge })
    }

    pub fn credential(&self) -> &Credential {
        self.authority.credential()
    }

    pub fn name(&self) -> String {
        let name = |own: &X509Certificate| Some(own.subject().iter_common_name().next()?.as_str().ok()?.to_owned());
        with_first(self.authority.certificate(), name).unwrap_or_default()
    }

    /// Halfway through its life, which leaves the other half for every pod to restart or reload.
    pub fn replace_at(&self) -> i64 {
        expiry(self.authority.certificate().as_bytes()).unwrap_or(0) - LIFETIME.whole_seconds() / 2
    }

    /// A new key, with a chain that both this bundle and the one before accept.
    pub fn issue(&self, hosts: &[String]) -> Result<Credential, Error> {
        let mut params = parameters(hosts.first().map_or("", String::as_str), hosts, CERTIFICATE_LIFETIME)?;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let leaf = params.signed_by(&key, self.authority.issuer())?.pem();
        let certificate = leaf + self.bridge.as_deref().unwrap_or(self.authority.certificate());
        Ok(Credential { certificate, key: key.serialize_pem() })
    }

    /// Whether `credential` is one that this authority issued for just these hosts.
    pub fn has_issued(&self, credential: &Credential, hosts: &[String]) -> bool {
        let check = |own: &X509Certificate, leaf: &X509Certificate| {
            leaf.verify_signature(Some(own.public_key())).ok()?;
            let names = leaf.subject_alternative_name().ok()??.value.general_names.iter();
            let names = names.filter_map(|it| if let GeneralName::DNSName(name) = it { Some(*name) } else { None });
            let key = KeyPair::from_pem(&credential.key).ok()?;
            let is_its_key = *leaf.public_key().subject_public_key.data == *key.public_key_raw();
            Some(is_its_key && BTreeSet::from_iter(names) == hosts.iter().map(String::as_str).collect())
        };
        let own = self.authority.certificate();
        with_first(own, |own| with_first(&credential.certificate, |leaf| check(own, leaf))).unwrap_or(false)
    }
}

pub(crate) fn with_first<T>(pem: &str, read: impl FnOnce(&X509Certificate) -> Option<T>) -> Option<T> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    read(&X509Certificate::from_der(&der).ok()?.1)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;

    use super::*;

    fn trusts(bundle: &str, credential: &Credential) -> bool {
        let read = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect::<Vec<_>>();
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(read(bundle));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let chain = read(&credential.certificate);
        verifier
            .verify_server_cert(&chain[0], &chain[1..], &"a.b.svc".try_into().unwrap(), &[], UnixTime::now())
            .is_ok()
    }

    #[test]
    fn neighbouring_generations_trust_each_other_and_no_others_do() {
        let hosts = ["a.b.svc".to_owned()];
        let mut line = vec![ServiceAuthority::generate(0, None).unwrap()];
        for now in 1..3 {
            line.push(ServiceAuthority::generate(now, line.last()).unwrap());
        }
        for (server, issuer) in line.iter().enumerate() {
            let credential = issuer.issue(&hosts).unwrap();
            for (client, other) in line.iter().enumerate() {
                assert_eq!(trusts(&other.bundle, &credential), server.abs_diff(client) < 2, "{server} {client}");
                assert_eq!(other.has_issued(&credential, &hosts), server == client);
            }
            assert!(!issuer.has_issued(&credential, &["*.a.b.svc".into()]));
            assert!(!issuer.has_issued(&Credential { key: issuer.issue(&hosts).unwrap().key, ..credential }, &hosts));
        }
    }
}
