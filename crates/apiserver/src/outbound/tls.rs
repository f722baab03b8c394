//! Whose certificates an outbound connection accepts.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{Destination, Error};
use crate::server::Server;

type Certificates = Arc<[CertificateDer<'static>]>;

static SYSTEM_AUTHORITIES: LazyLock<Certificates> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs.into());

pub(super) fn config(server: &Server, destination: &Destination) -> Result<ClientConfig, Error> {
    let trusted = destination.authorities.as_deref().map(|pem| match pem {
        [] => SYSTEM_AUTHORITIES.clone(),
        _ => CertificateDer::pem_slice_iter(pem).flatten().collect(),
    });
    if trusted.as_ref().is_some_and(|trusted| trusted.is_empty()) {
        return Err(Error::Bundle);
    }
    let mut config = trusting(trusted)?;
    if destination.as_front_proxy {
        config.client_auth_cert_resolver = server.config.front_proxy.tls.client_auth_cert_resolver.clone();
    }
    Ok(config)
}

/// For a proxy to a pod, whose certificate no authority of the cluster's has signed.
pub(crate) fn trusting_anybody() -> Result<ClientConfig, Error> {
    trusting(None)
}

fn trusting(trusted: Option<Certificates>) -> Result<ClientConfig, Error> {
    let provider = aws_lc_rs::default_provider();
    let verifier = Arc::new(Verifier { trusted, algorithms: provider.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// rustls's own checks, but for two things that upstream allows: trusting anybody, where an APIService asks for that,
/// and a server whose certificate is itself the trusted authority.
#[derive(Debug)]
struct Verifier {
    trusted: Option<Certificates>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(own)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, chain, now, self.algorithms.all) {
            // The dates are checked first, so an expired one doesn't get here.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if trusted.contains(own) => {}
            outcome => outcome?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
