//! Whose certificates an outbound connection accepts.

use std::sync::{Arc, LazyLock};

use evenkeel_pki::{Certificates, Verifier};
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Destination, Error};
use crate::server::Server;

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
    let (provider, verifier) = (aws_lc_rs::default_provider(), Arc::new(Verifier::trusting(trusted)));
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}
