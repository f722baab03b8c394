//! Authorities, certificates, signing keys and passwords. Every key is ECDSA P-256, which takes microseconds to make.

mod authority;
pub mod brought;
mod join_token;
mod node;
pub mod password;
mod peer;
mod request;
pub mod secret;
mod service;
mod tls;
mod token;
mod verifier;

pub use authority::{Authority, Credential, Usage};
pub use join_token::{JoinToken, MalformedToken};
pub use node::{Binding, NodeSet, Revival};
pub use peer::Peer;
pub use request::{Purpose, Request, RequestError, expiry};
pub use service::ServiceAuthority;
pub use tls::{Clients, Renewable, certified, client_config, server_config};
pub use token::{SigningKey, TokenError};
pub use verifier::{Certificates, Verifier};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("making a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("reading PEM: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("setting up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("setting up client authentication: {0}")]
    Verifier(#[from] rustls::server::VerifierBuilderError),
    #[error("the signing key is unusable: {0}")]
    Key(#[from] aws_lc_rs::error::KeyRejected),
    #[error("signing failed")]
    Signing(#[from] aws_lc_rs::error::Unspecified),
}

#[cfg(test)]
mod tests;
