//! rustls configurations.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::{Credential, Error};

/// Which clients a server talks to. Each holds the PEM of the authorities that their certificates must come from.
pub enum Clients<'a> {
    /// Also those that have no certificate.
    Any(&'a str),
    Certified(&'a str),
}

pub fn server_config(own: &Credential, clients: &Clients) -> Result<ServerConfig, Error> {
    let (Clients::Any(authorities) | Clients::Certified(authorities)) = clients;
    let mut verifier = WebPkiClientVerifier::builder_with_provider(roots(authorities)?, provider());
    if matches!(clients, Clients::Any(_)) {
        verifier = verifier.allow_unauthenticated();
    }
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let (chain, key) = parts(own)?;
    Ok(builder.with_client_cert_verifier(verifier.build()?).with_single_cert(chain, key)?)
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
