//! Agreeing on a protocol, in the HTTP request that opens a stream.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

const SPDY: &str = "SPDY/3.1";
const SPDY_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Exec and attach.
    Command,
    Ports,
    Log,
}

/// A number is the version of `channel.k8s.io`: 3 added resizing, 4 a `Status` at the end, and 5 closing a channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// Each message of a WebSocket begins with its channel's number.
    Channels(u8),
    /// The same as text: the channel's digit, and then base64.
    Base64Channels(u8),
    Spdy(u8),
    SpdyInWebSocket,
    /// A WebSocket's messages are the bytes themselves.
    Bytes,
    Base64Bytes,
}

impl Protocol {
    pub(crate) fn is_websocket(self) -> bool {
        !matches!(self, Self::Spdy(_))
    }
}

/// The empty name is for a WebSocket whose client offers nothing.
const SPOKEN: [(Purpose, &str, Protocol); 17] = [
    (Purpose::Command, "v5.channel.k8s.io", Protocol::Channels(5)),
    (Purpose::Command, "v4.channel.k8s.io", Protocol::Channels(4)),
    (Purpose::Command, "v4.base64.channel.k8s.io", Protocol::Base64Channels(4)),
    (Purpose::Command, "channel.k8s.io", Protocol::Channels(1)),
    (Purpose::Command, "base64.channel.k8s.io", Protocol::Base64Channels(1)),
    (Purpose::Command, "", Protocol::Channels(1)),
    (Purpose::Command, "v4.channel.k8s.io", Protocol::Spdy(4)),
    (Purpose::Command, "v3.channel.k8s.io", Protocol::Spdy(3)),
    (Purpose::Command, "v2.channel.k8s.io", Protocol::Spdy(2)),
    (Purpose::Command, "channel.k8s.io", Protocol::Spdy(1)),
    (Purpose::Ports, "SPDY/3.1+portforward.k8s.io", Protocol::SpdyInWebSocket),
    (Purpose::Ports, "v4.channel.k8s.io", Protocol::Channels(4)),
    (Purpose::Ports, "", Protocol::Channels(4)),
    (Purpose::Ports, "portforward.k8s.io", Protocol::Spdy(1)),
    (Purpose::Log, "binary.k8s.io", Protocol::Bytes),
    (Purpose::Log, "base64.binary.k8s.io", Protocol::Base64Bytes),
    (Purpose::Log, "", Protocol::Bytes),
];

/// Why a request can't become a stream.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this request must be an upgrade to WebSocket, version 13, or to {SPDY}")]
    NotUpgrade,
    #[error("the stream's protocol must be one of: {}", .0.join(", "))]
    Subprotocol(Vec<&'static str>),
}

/// An acceptable request for a stream.
#[derive(Debug)]
pub struct Handshake {
    pub protocol: Protocol,
    name: &'static str,
    /// Only for a WebSocket.
    accept_key: Option<HeaderValue>,
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

impl Handshake {
    /// Takes the first protocol that the client offers and we speak.
    pub fn read(headers: &HeaderMap, purpose: Purpose) -> Result<Self, Refusal> {
        let upgrades_to = |name| tokens(headers, header::UPGRADE).any(|token| token.eq_ignore_ascii_case(name));
        let accept_key = headers
            .get(header::SEC_WEBSOCKET_KEY)
            .filter(|_| upgrades_to("websocket") && tokens(headers, header::SEC_WEBSOCKET_VERSION).any(|it| it == "13"))
            .and_then(|key| HeaderValue::try_from(derive_accept_key(key.as_bytes())).ok());
        let is_websocket = accept_key.is_some();
        if !is_websocket && !upgrades_to(SPDY) {
            return Err(Refusal::NotUpgrade);
        }
        let spoken = || SPOKEN.into_iter().filter(|it| it.0 == purpose && it.2.is_websocket() == is_websocket);
        let offers = tokens(headers, if is_websocket { header::SEC_WEBSOCKET_PROTOCOL } else { SPDY_PROTOCOL });
        let mut offers = offers.filter(|offer| !offer.is_empty()).peekable();
        let none = offers.peek().is_none().then_some("");
        let (_, name, protocol) = offers
            .chain(none)
            .find_map(|offer| spoken().find(|it| it.1 == offer))
            .ok_or_else(|| Refusal::Subprotocol(spoken().map(|it| it.1).filter(|name| !name.is_empty()).collect()))?;
        Ok(Self { protocol, name, accept_key })
    }

    /// The answer after which the connection is the stream.
    pub fn response(&self) -> Response<String> {
        let (mut response, text) = (Response::new(String::new()), HeaderValue::from_static);
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        let headers = response.headers_mut();
        headers.insert(header::CONNECTION, text("Upgrade"));
        match &self.accept_key {
            None => headers.extend([(header::UPGRADE, text(SPDY)), (SPDY_PROTOCOL, text(self.name))]),
            Some(key) => {
                headers.extend([(header::UPGRADE, text("websocket")), (header::SEC_WEBSOCKET_ACCEPT, key.clone())]);
                headers.extend((!self.name.is_empty()).then(|| (header::SEC_WEBSOCKET_PROTOCOL, text(self.name))));
            }
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::Protocol::{Base64Bytes, Base64Channels, Bytes, Channels, Spdy, SpdyInWebSocket};
    use super::Purpose::{Command, Log, Ports};
    use super::*;

    fn headers(upgrade: &'static str, version: &'static str, offers: &'static str) -> HeaderMap {
        let all = [
            (header::UPGRADE, upgrade),
            (header::SEC_WEBSOCKET_VERSION, version),
            (if upgrade == SPDY { SPDY_PROTOCOL } else { header::SEC_WEBSOCKET_PROTOCOL }, offers),
            (header::SEC_WEBSOCKET_KEY, "dGhlIHNhbXBsZSBub25jZQ=="),
        ];
        all.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
    }

    #[test]
    fn the_first_known_offer_wins() {
        let only = |names: &[&'static str]| Err(Refusal::Subprotocol(names.into()));
        for (purpose, upgrade, version, offers, expected) in [
            (Command, "websocket", "13", "v5.channel.k8s.io, v4.channel.k8s.io", Ok(Channels(5))),
            (Command, "WebSocket", "13", "v9.channel.k8s.io,v4.channel.k8s.io", Ok(Channels(4))),
            (Command, "websocket", "13", "base64.channel.k8s.io", Ok(Base64Channels(1))),
            (Command, "websocket", "13", "channel.k8s.io", Ok(Channels(1))),
            (Command, "websocket", "13", "", Ok(Channels(1))),
            (Log, "websocket", "13", "base64.binary.k8s.io", Ok(Base64Bytes)),
            (Log, "websocket", "13", "", Ok(Bytes)),
            (Log, "websocket", "13", "other,", only(&["binary.k8s.io", "base64.binary.k8s.io"])),
            (Command, "websocket", "8", "v5.channel.k8s.io", Err(Refusal::NotUpgrade)),
            (Command, SPDY, "", "v5.channel.k8s.io, v4.channel.k8s.io", Ok(Spdy(4))),
            (Command, SPDY, "", "channel.k8s.io", Ok(Spdy(1))),
            (Command, "", "", "", Err(Refusal::NotUpgrade)),
            (Ports, "websocket", "13", "SPDY/3.1+portforward.k8s.io", Ok(SpdyInWebSocket)),
            (Ports, "websocket", "13", "v5.channel.k8s.io, v4.channel.k8s.io", Ok(Channels(4))),
            (Ports, SPDY, "", "portforward.k8s.io", Ok(Spdy(1))),
            (Ports, SPDY, "", "v4.channel.k8s.io", only(&["portforward.k8s.io"])),
        ] {
            let found = Handshake::read(&headers(upgrade, version, offers), purpose);
            assert_eq!(found.map(|found| found.protocol), expected, "{offers}");
        }
    }

    #[test]
    fn the_answer_proves_the_key() {
        let response = Handshake::read(&headers("websocket", "13", "v4.channel.k8s.io"), Command).unwrap().response();
        assert_eq!(response.headers()[header::SEC_WEBSOCKET_ACCEPT], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
        assert_eq!(response.headers()[header::SEC_WEBSOCKET_PROTOCOL], "v4.channel.k8s.io");
        let unasked = Handshake::read(&headers("websocket", "13", ""), Command).unwrap().response();
        assert!(!unasked.headers().contains_key(header::SEC_WEBSOCKET_PROTOCOL));
    }
}
