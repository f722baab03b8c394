//! Whom the router believes, when it encrypts again on the way to a pod.

use std::sync::Arc;

use evenkeel_pki::brought::{self, Unusable};
use parking_lot::RwLock;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

pub(crate) struct Trust {
    verifier: Arc<Verifier>,
    http1: TlsConnector,
    http2: TlsConnector,
}

#[derive(Debug)]
struct Verifier {
    /// With the certificates themselves, since a pod's may be signed by itself.
    authorities: RwLock<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// Trusts nobody until [`Self::set`]. An authority that all Services share `checks_name`. A Route's own need not,
    /// as in OpenShift, since few such certificates name the Service.
    pub(crate) fn new(checks_name: bool) -> Result<Self, Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let authorities = RwLock::new((RootCertStore::empty(), Vec::new()));
        let verifier =
            Arc::new(Verifier { authorities, checks_name, algorithms: provider.signature_verification_algorithms });
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = builder.dangerous().with_custom_certificate_verifier(verifier.clone()).with_no_client_auth();
        let speaking = |protocol: &str| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            TlsConnector::from(Arc::new(config))
        };
        Ok(Self { http1: speaking("http/1.1"), http2: speaking("h2"), verifier })
    }

    pub(crate) fn set(&self, pem: &str) -> Result<(), Unusable> {
        let authorities = (brought::anchors(pem)?, brought::certificates(pem)?);
        *self.verifier.authorities.write() = authorities;
        Ok(())
    }

    pub(crate) fn connector(&self, http2: bool) -> &TlsConnector {
        if http2 { &self.http2 } else { &self.http1 }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, authorities) = (ParsedCertificate::try_from(leaf)?, self.authorities.read());
        let (roots, listed) = &*authorities;
        if !listed.iter().any(|it| **it == **leaf) {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, issuers, now, self.algorithms.all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
