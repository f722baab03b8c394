//! Agreeing on a protocol, in the HTTP request that opens a stream.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    V4,
    V5,
}

impl Protocol {
    fn name(self) -> &'static str {
        match self {
            Self::V4 => "v4.channel.k8s.io",
            Self::V5 => "v5.channel.k8s.io",
        }
    }
}

/// Why a request can't become a stream.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("SPDY streams are not supported yet: use a client that speaks WebSocket, such as kubectl 1.30 or oc 4.17")]
    Spdy,
    #[error("this request must be an upgrade to WebSocket, version 13")]
    NotWebSocket,
    #[error("the WebSocket subprotocol must be v5.channel.k8s.io or v4.channel.k8s.io")]
    Subprotocol,
}

impl Refusal {
    /// A `Status`, which clients print as they would any API error.
    pub fn response(self) -> Response<String> {
        let status = serde_json::json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {},
            "status": "Failure", "reason": "BadRequest", "code": 400, "message": self.to_string(),
        });
        let mut response = Response::new(status.to_string());
        *response.status_mut() = StatusCode::BAD_REQUEST;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

/// An acceptable request for a stream.
#[derive(Debug)]
pub struct Handshake {
    pub protocol: Protocol,
    accept_key: HeaderValue,
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

impl Handshake {
    /// Takes the first protocol that the client offers and we speak.
    pub fn read(headers: &HeaderMap) -> Result<Self, Refusal> {
        if !tokens(headers, header::UPGRADE).any(|token| token.eq_ignore_ascii_case("websocket")) {
            let spdy = tokens(headers, header::UPGRADE).any(|token| token.to_ascii_uppercase().starts_with("SPDY/"));
            return Err(if spdy { Refusal::Spdy } else { Refusal::NotWebSocket });
        }
        let accept_key = headers
            .get(header::SEC_WEBSOCKET_KEY)
            .filter(|_| tokens(headers, header::SEC_WEBSOCKET_VERSION).any(|version| version == "13"))
            .and_then(|key| HeaderValue::try_from(derive_accept_key(key.as_bytes())).ok())
            .ok_or(Refusal::NotWebSocket)?;
        let protocol = tokens(headers, header::SEC_WEBSOCKET_PROTOCOL)
            .find_map(|offer| [Protocol::V5, Protocol::V4].into_iter().find(|known| known.name() == offer))
            .ok_or(Refusal::Subprotocol)?;
        Ok(Self { protocol, accept_key })
    }

    /// The answer after which the connection is the stream.
    pub fn response(&self) -> Response<String> {
        let mut response = Response::new(String::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        response.headers_mut().extend([
            (header::CONNECTION, HeaderValue::from_static("Upgrade")),
            (header::UPGRADE, HeaderValue::from_static("websocket")),
            (header::SEC_WEBSOCKET_ACCEPT, self.accept_key.clone()),
            (header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(self.protocol.name())),
        ]);
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(upgrade: &'static str, version: &'static str, offers: &'static str) -> HeaderMap {
        let all = [
            (header::UPGRADE, upgrade),
            (header::SEC_WEBSOCKET_VERSION, version),
            (header::SEC_WEBSOCKET_PROTOCOL, offers),
            (header::SEC_WEBSOCKET_KEY, "dGhlIHNhbXBsZSBub25jZQ=="),
        ];
        all.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
    }

    #[test]
    fn the_first_known_offer_wins() {
        for (upgrade, version, offers, expected) in [
            ("websocket", "13", "v5.channel.k8s.io, v4.channel.k8s.io", Ok(Protocol::V5)),
            ("WebSocket", "13", "v9.channel.k8s.io,v4.channel.k8s.io", Ok(Protocol::V4)),
            ("websocket", "13", "base64.channel.k8s.io", Err(Refusal::Subprotocol)),
            ("websocket", "8", "v5.channel.k8s.io", Err(Refusal::NotWebSocket)),
            ("SPDY/3.1", "", "", Err(Refusal::Spdy)),
            ("", "", "", Err(Refusal::NotWebSocket)),
        ] {
            assert_eq!(Handshake::read(&headers(upgrade, version, offers)).map(|found| found.protocol), expected);
        }
    }

    #[test]
    fn the_answer_proves_the_key() {
        let response = Handshake::read(&headers("websocket", "13", "v4.channel.k8s.io")).unwrap().response();
        assert_eq!(response.headers()[header::SEC_WEBSOCKET_ACCEPT], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
        assert_eq!(response.headers()[header::SEC_WEBSOCKET_PROTOCOL], "v4.channel.k8s.io");
    }
}
