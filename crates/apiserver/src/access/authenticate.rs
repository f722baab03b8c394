//! From a connection's certificate or a request's token to a user.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_kinds::openshift::oauth;
use evenkeel_pki::{Binding, Peer};
use http::HeaderMap;
use http::header::{AUTHORIZATION, HeaderValue};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::token::{self, Token};
use super::{User, login};
use crate::failure::Failure;
use crate::http::lodging::Lodging;
use crate::server::Server;

/// What is known of the other end of a connection.
pub(crate) struct Caller {
    pub(crate) address: Option<IpAddr>,
    /// For a connection of its own.
    pub(crate) lodging: Option<Arc<Lodging>>,
    local: bool,
    /// For a part that leads: its writes are made only while this holds.
    pub(crate) term: Option<evenkeel_store::Guard>,
    /// The Node with which its certificate ends.
    pub(crate) node: Option<Binding>,
    /// With the time, in Unix seconds, at which its proof runs out.
    known: Option<(Arc<User>, i64)>,
    /// A client sends the same token again and again, so its signature is checked once a connection.
    last_token: Mutex<Option<(HeaderValue, Arc<Token>)>>,
}

impl Caller {
    pub(crate) fn local(user: User) -> Self {
        Self {
            address: None,
            lodging: None,
            local: true,
            term: None,
            node: None,
            known: Some((Arc::new(user), i64::MAX)),
            last_token: Mutex::default(),
        }
    }

    pub(crate) fn remote(certificate: Option<Peer>) -> Self {
        let node = certificate.as_ref().and_then(|peer| peer.node.clone());
        let uid = node.as_ref().map(|node| node.uid.clone()).unwrap_or_default();
        let known = certificate
            .map(|peer| (Arc::new(User { uid, ..User::authenticated(peer.user, peer.groups) }), peer.expires));
        Self { address: None, lodging: None, local: false, term: None, node, known, last_token: Mutex::default() }
    }

    /// Whether it is a part of the platform, in this process.
    pub(crate) fn is_local(&self) -> bool {
        self.local
    }

    /// Whether its certificate is an administrator's, as another server's is.
    pub(crate) fn is_certified_administrator(&self) -> bool {
        self.known
            .as_ref()
            .is_some_and(|(user, expires)| user.is_administrator() && Timestamp::now().as_second() <= *expires)
    }

    /// Credentials that are wrong are refused. Only a request without any is anonymous.
    pub(crate) fn authenticate(&self, server: &Server, headers: &HeaderMap) -> Result<Arc<User>, Failure> {
        let now = Timestamp::now();
        if let Some((user, expires)) = &self.known {
            self.node.iter().try_for_each(|node| crate::membership::require_member(server, node))?;
            return if now.as_second() <= *expires { Ok(user.clone()) } else { Err(Failure::Unauthorized) };
        }
        let Some(header) = headers.get(AUTHORIZATION) else { return Ok(Arc::new(User::anonymous())) };
        let checked = match oauth::object_name(bearer(header)) {
            Some(name) => login::user(server, name, now),
            None => self.token(server, header).and_then(|it| it.user(server, &[token::ISSUER], now)),
        };
        checked.map_err(|why| {
            tracing::debug!("a token was refused: {why}");
            Failure::Unauthorized
        })
    }

    fn token(&self, server: &Server, header: &HeaderValue) -> Result<Arc<Token>, token::Refusal> {
        if let Some((_, token)) = self.last_token.lock().as_ref().filter(|(last, _)| last == header) {
            return Ok(token.clone());
        }
        let token = Arc::new(Token::verify(server, bearer(header))?);
        *self.last_token.lock() = Some((header.clone(), token.clone()));
        Ok(token)
    }
}

fn bearer(header: &HeaderValue) -> &str {
    let (scheme, text) = header.to_str().unwrap_or_default().split_once(' ').unwrap_or_default();
    if scheme.eq_ignore_ascii_case("bearer") { text.trim() } else { "" }
}
