//! rustls configurations.

use std::sync::{Arc, PoisonError, RwLock};

use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert, WantsServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, SignatureScheme};

use crate::{Credential, Error};

/// Which clients a server talks to. Each holds the PEM of the authorities that their certificates must come from.
pub enum Clients<'a> {
    /// Also those that have no certificate.
    Any(&'a str),
    Certified(&'a str),
}

/// A credential that can be replaced under the configurations that present it. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Renewable(Arc<RwLock<Arc<CertifiedKey>>>);

impl Renewable {
    pub fn new(own: &Credential) -> Result<Self, Error> {
        Ok(Self(Arc::new(RwLock::new(Arc::new(certified(own)?)))))
    }

    /// For connections from now on.
    pub fn renew(&self, own: &Credential) -> Result<(), Error> {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(certified(own)?);
        Ok(())
    }

    pub fn server_config(&self, clients: &Clients) -> Result<ServerConfig, Error> {
        let mut config = verifying(clients)?.with_cert_resolver(Arc::new(self.clone()));
        // Neither nodes nor `oc` resume sessions, and the hundreds that would be kept for them pin pages all over the heap.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config)
    }

    /// Trusts only `authorities`.
    pub fn client_config(&self, authorities: &str) -> Result<ClientConfig, Error> {
        let mut config = client_config(authorities, None)?;
        // A resumed session would go on under the certificate that it began with.
        (config.client_auth_cert_resolver, config.resumption) = (Arc::new(self.clone()), Resumption::disabled());
        Ok(config)
    }

    fn present(&self) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

impl ResolvesServerCert for Renewable {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.present()
    }
}

impl ResolvesClientCert for Renewable {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.present()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

pub fn server_config(own: &Credential, clients: &Clients) -> Result<ServerConfig, Error> {
    Renewable::new(own)?.server_config(clients)
}

fn verifying(clients: &Clients) -> Result<ConfigBuilder<ServerConfig, WantsServerCert>, Error> {
    let (Clients::Any(authorities) | Clients::Certified(authorities)) = clients;
    let mut verifier = WebPkiClientVerifier::builder_with_provider(roots(authorities)?, provider());
    if matches!(clients, Clients::Any(_)) {
        verifier = verifier.allow_unauthenticated();
    }
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_client_cert_verifier(verifier.build()?))
}

/// Trusts only `authorities`, and presents `own` if there is one.
pub fn client_config(authorities: &str, own: Option<&Credential>) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots(authorities)?);
    Ok(match own.map(parts).transpose()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    })
}

/// A certificate and its key, for a server that has several.
pub fn certified(own: &Credential) -> Result<CertifiedKey, Error> {
    let (chain, key) = parts(own)?;
    Ok(CertifiedKey::from_der(chain, key, &provider())?)
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn roots(pem: &str) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots.add(certificate?)?;
    }
    Ok(Arc::new(roots))
}

fn parts(credential: &Credential) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
    let chain = CertificateDer::pem_slice_iter(credential.certificate.as_bytes()).collect::<Result<_, _>>()?;
    Ok((chain, PrivateKeyDer::from_pem_slice(credential.key.as_bytes())?))
}
