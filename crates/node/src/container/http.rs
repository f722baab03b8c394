//! The HTTP(S) request of a probe or hook.

use std::io;
use std::sync::Arc;

use http::{Request, Uri, header};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::HTTPGetAction;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::dial::{Host, USER_AGENT, over};
use super::handler::Failure;

const MAX_REDIRECTS: usize = 10;

#[derive(Debug, PartialEq)]
struct Place {
    secure: bool,
    port: u16,
    path: String,
}

impl Place {
    /// Where a redirect leads, unless that is another host.
    fn follow(&self, host: &str, location: &str) -> Option<Self> {
        if !location.contains("//") {
            let folder = self.path.split('?').next()?.rsplit_once('/')?.0;
            let path = if location.starts_with('/') { location.to_owned() } else { format!("{folder}/{location}") };
            return Some(Self { path, ..*self });
        }
        let uri = location.parse::<Uri>().ok().filter(|uri| uri.host() == Some(host))?;
        let secure = uri.scheme_str() == Some("https");
        let port = uri.port_u16().unwrap_or(if secure { 443 } else { 80 });
        Some(Self { secure, port, path: uri.path_and_query()?.to_string() })
    }
}

/// Succeeds on any status from 200 to 399, after following redirects on the same host.
pub(super) async fn get(host: &Host<'_>, port: u16, action: &HTTPGetAction) -> Result<(), Failure> {
    let path = action.path.as_deref().unwrap_or_default();
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path).replace(' ', "%20"));
    let mut place = Place { secure: action.scheme.as_deref() == Some("HTTPS"), port, path };
    for _ in 0..MAX_REDIRECTS {
        let (request, stream) = (request(host, &place, action)?, host.connect(place.port).await?);
        let answer = if place.secure {
            exchange(secure(&host.name, stream).await.map_err(Failure::Tls)?, request).await?
        } else {
            exchange(stream, request).await?
        };
        let location = answer.headers.get(header::LOCATION).filter(|_| answer.status.is_redirection());
        match location.and_then(|location| place.follow(&host.name, location.to_str().ok()?)) {
            Some(next) => place = next,
            None if (200..400).contains(&answer.status.as_u16()) => return Ok(()),
            None => return Err(Failure::Status(answer.status.as_u16())),
        }
    }
    Err(Failure::Redirects)
}

fn request(host: &Host, place: &Place, action: &HTTPGetAction) -> Result<Request<String>, http::Error> {
    let own = action.http_headers.as_deref().unwrap_or_default();
    let authority = host.authority(place.port);
    let usual = [("Host", &*authority), ("User-Agent", USER_AGENT), ("Accept", "*/*"), ("Connection", "close")];
    let usual = usual.into_iter().filter(|(name, _)| !own.iter().any(|header| header.name.eq_ignore_ascii_case(name)));
    let headers = usual.chain(own.iter().map(|header| (&*header.name, &*header.value)));
    headers.fold(Request::get(&place.path), |request, (name, value)| request.header(name, value)).body(String::new())
}

pub(crate) async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
) -> Result<http::response::Parts, hyper::Error> {
    use http_body_util::BodyExt;
    let mut builder = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = builder.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    let answer = async {
        let (parts, mut body) = sender.send_request(request).await?.into_parts();
        // Closing on a short body that is still unread would reset the connection, which servers log as an error.
        let _ = tokio::time::timeout(std::time::Duration::from_millis(100), body.frame()).await;
        Ok(parts)
    };
    over(connection, answer).await
}

pub(crate) async fn secure(host: &str, stream: TcpStream) -> io::Result<tokio_rustls::client::TlsStream<TcpStream>> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let verifier = Arc::new(AnyCertificate(provider));
    let config = builder.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(verifier);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth())).connect(name, stream).await
}

/// A probe asks whether a container answers, not who it is: no certificate names a pod's address.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

type Signature = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_are_followed_only_on_the_same_host() {
        let from = Place { secure: false, port: 8080, path: "/a/b?c=/d".into() };
        let place = |secure, port, path: &str| Some(Place { secure, port, path: path.into() });
        for (location, expected) in [
            ("/login", place(false, 8080, "/login")),
            ("next", place(false, 8080, "/a/next")),
            ("https://10.0.0.2/x?y", place(true, 443, "/x?y")),
            ("http://elsewhere.example/x", None),
            ("//elsewhere.example/x", None),
        ] {
            assert_eq!(from.follow("10.0.0.2", location), expected, "{location}");
        }
    }
}
