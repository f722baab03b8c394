//! A watch or a stream that was opened with a login lasts only while the same request would still be allowed.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use evenkeel_kinds::openshift::oauth::{ACCESS_TOKENS, CLIENTS};
use evenkeel_kinds::openshift::user::USERS;
use futures::future::select_all;
use futures::{FutureExt, StreamExt};
use http::HeaderMap;
use http_body_util::{BodyStream, StreamBody};
use jiff::Timestamp;

use super::login::{self, Login};
use super::rbac::{BINDINGS, ROLES};
use super::{RIGHTS, Verb, impersonate, require_for};
use crate::failure::Failure;
use crate::http::{Body, Query, Target};
use crate::own;
use crate::server::Server;
use crate::stored::split_key;

const CREDENTIALS: [&str; 4] = [ACCESS_TOKENS, USERS, CLIENTS, "serviceaccounts"];
/// Each check is a use of the token, so one with an inactivity timeout stays alive.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A request that has been allowed.
pub(crate) struct Standing {
    pub(crate) server: Arc<Server>,
    /// The name of its access token.
    pub(crate) login: String,
    pub(crate) headers: HeaderMap,
    pub(crate) verb: Verb,
    pub(crate) target: Target,
    pub(crate) query: Query,
}

impl Standing {
    /// Waits until it would be refused.
    pub(crate) async fn lapse(&self) {
        loop {
            let since = self.server.store.revision();
            let Some(pause) = self.check(Timestamp::now()) else { return };
            let mut changes = Vec::new();
            for collection in CREDENTIALS.into_iter().chain(RIGHTS) {
                changes.push(self.change(collection, since).boxed());
            }
            // A store that has closed ends the wait at once.
            tokio::task::yield_now().await;
            let _ = tokio::time::timeout(pause, select_all(changes)).await;
        }
    }

    /// The body, until the lapse. A watch may end at any event, but no other answer may pass for whole.
    pub(crate) fn limit(self, body: Body) -> Body {
        let is_watch = self.verb == Verb::Watch;
        let mut frames = BodyStream::new(body).take_until(async move { self.lapse().await }.boxed());
        Body::new(StreamBody::new(futures::stream::poll_fn(move |context| {
            Poll::Ready(match ready!(frames.poll_next_unpin(context)) {
                None if frames.take_result().is_some() && !is_watch => Some(Err(Failure::Unauthorized.into())),
                frame => frame,
            })
        })))
    }

    /// If it is still allowed, how soon to check again.
    fn check(&self, now: Timestamp) -> Option<Duration> {
        let server = &self.server;
        let user =
            impersonate::apply(server, login::user(server, self.login.clone(), now).ok()?, &self.headers).ok()?;
        require_for(server, &user, self.verb, &self.target, &self.query).ok()?;
        let expires = Login::of(&*server.summary(ACCESS_TOKENS, "", &self.login)?)?.expires;
        Some(expires.map_or(LONGEST_PAUSE, |end| end.duration_since(now).unsigned_abs().min(LONGEST_PAUSE)))
    }

    async fn change(&self, collection: &str, since: u64) {
        let matters = |key: &str| match collection {
            ACCESS_TOKENS => key == self.login,
            // A namespace counts as being within itself.
            BINDINGS | ROLES => [&*self.target.namespace, &*self.target.name].contains(&split_key(key).0),
            _ => true,
        };
        own::change(&self.server, collection, since, matters).await;
    }
}
