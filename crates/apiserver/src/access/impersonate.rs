//! The `Impersonate-*` headers. Each part of the identity that is taken on needs its own right.

use std::sync::Arc;

use evenkeel_kinds::openshift::scope;
use http::HeaderMap;
use percent_encoding::percent_decode_str;

use super::user::account_of;
use super::{Action, User, require};
use crate::failure::Failure;
use crate::server::Server;

const VERB: &str = "impersonate";
const AUTHENTICATION: &str = "authentication.k8s.io";

pub(crate) fn apply(server: &Server, real: Arc<User>, headers: &HeaderMap) -> Result<Arc<User>, Failure> {
    let asked = headers.iter().filter_map(|(name, value)| Some((name.as_str().strip_prefix("impersonate-")?, value)));
    let asked: Vec<(&str, String)> =
        asked.map(|(part, it)| (part, String::from_utf8_lossy(it.as_bytes()).into())).collect();
    if asked.is_empty() {
        return Ok(real);
    }
    let values =
        |wanted: &'static str| asked.iter().filter(move |(part, _)| *part == wanted).map(|(_, it)| it.as_str());
    let name = values("user").find(|name| !name.is_empty());
    let name =
        name.ok_or_else(|| Failure::bad_request("impersonating groups, a UID or extras needs Impersonate-User too"))?;
    let allow = |action| require(server, &real, &action);
    let mut user = match account_of(name) {
        Some((namespace, name)) => {
            allow(Action { namespace, name, ..Action::on(VERB, "", "serviceaccounts") })?;
            User::service_account(namespace, name)
        }
        None => {
            allow(Action { name, ..Action::on(VERB, "", "users") })?;
            User::authenticated(name, Vec::new())
        }
    };
    if values("group").next().is_some() {
        values("group").try_for_each(|name| allow(Action { name, ..Action::on(VERB, "", "groups") }))?;
        user = User::authenticated(name, values("group").map(String::from).collect());
    }
    if let Some(name) = values("uid").next() {
        allow(Action { name, ..Action::on(VERB, AUTHENTICATION, "uids") })?;
        user.uid = name.to_owned();
    }
    for (key, name) in asked.iter().filter_map(|(part, value)| Some((part.strip_prefix("extra-")?, value))) {
        let key = percent_decode_str(key).decode_utf8_lossy();
        require(server, &real, &Action { name, subresource: &key, ..Action::on(VERB, AUTHENTICATION, "userextras") })?;
        user.extra.entry(key.into_owned()).or_default().push(name.clone());
    }
    // A token's scopes limit whomever it acts as.
    user.extra.extend(real.scopes().map(|scopes| (scope::EXTRA.to_owned(), scopes.clone())));
    Ok(Arc::new(user))
}
