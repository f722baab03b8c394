//! OAuth access tokens. Each is looked up at every use, so it dies at once with its object, its user or its client.

use std::sync::Arc;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth::{self, ACCESS_TOKENS, CLIENT_UID, CLIENTS};
use evenkeel_kinds::openshift::scope;
use evenkeel_kinds::openshift::user::{GROUPS, USERS};
use jiff::Timestamp;
use serde_json::Value;

use super::token::Refusal;
use super::user::account_of;
use super::{Action, Policy, User};
use crate::server::Server;
use crate::stored::Summary;

/// Everybody who has logged in, as opposed to service accounts and the holders of certificates.
const LOGGED_IN: &str = "system:authenticated:oauth";

/// An access token or a code, parsed once.
pub(crate) struct Login {
    pub(crate) user: String,
    uid: String,
    client: String,
    /// A token that an administrator made by hand has none.
    client_uid: Option<String>,
    scopes: Vec<String>,
    pub(super) expires: Option<Timestamp>,
    /// Whether being used moves that on.
    can_idle: bool,
}

impl Login {
    pub(super) fn new(token: &Value) -> Self {
        let [user, uid, client] = ["userName", "userUID", "clientName"].map(|field| token[field].text().to_owned());
        let scopes = token["scopes"].texts().map(String::from).collect();
        Self {
            user,
            uid,
            client,
            client_uid: token["metadata"]["annotations"][CLIENT_UID].as_str().map(String::from),
            scopes,
            expires: oauth::expiry(token),
            can_idle: token["inactivityTimeoutSeconds"].is_number(),
        }
    }

    pub(crate) fn of(token: &Summary) -> Option<&Self> {
        match token.policy.as_deref()? {
            Policy::Login(login) => Some(login),
            _ => None,
        }
    }

    /// Fails once it can't be used.
    pub(crate) fn check(&self, server: &Server, now: Timestamp) -> Result<(), Refusal> {
        let client = match account_of(&self.client) {
            Some((namespace, name)) => server.summary("serviceaccounts", namespace, name),
            None => server.summary(CLIENTS, "", &self.client),
        };
        let client = client.filter(|it| self.client_uid.as_deref().is_none_or(|uid| uid == &*it.uid));
        client.ok_or(Refusal::Unbound("client"))?;
        let user = server.summary(USERS, "", &self.user).filter(|it| *it.uid == self.uid && it.deleted.is_none());
        if user.is_none() && self.user != oauth::ADMINISTRATOR {
            return Err(Refusal::Unbound("user"));
        }
        if self.expires.is_some_and(|end| end <= now) { Err(Refusal::Time) } else { Ok(()) }
    }
}

/// The holder of the token whose object has this name.
pub(crate) fn user(server: &Server, name: String, now: Timestamp) -> Result<Arc<User>, Refusal> {
    let token = server.summary(ACCESS_TOKENS, "", &name).filter(|it| it.deleted.is_none()).ok_or(Refusal::Unknown)?;
    let login = Login::of(&token).ok_or(Refusal::Unknown)?;
    login.check(server, now)?;
    if login.can_idle {
        server.logins.activity.note(&name);
    }
    let extra = [(scope::EXTRA.to_owned(), login.scopes.clone())].into();
    let user = User { name: login.user.clone(), uid: login.uid.clone(), extra, login: Some(name), ..User::default() };
    Ok(Arc::new(with_current_groups(server, user)))
}

/// Groups count for those who have logged in. Anybody else's credential states their groups.
pub(crate) fn with_current_groups(server: &Server, user: User) -> User {
    if user.login.is_none() {
        return user;
    }
    let mut groups = groups_of(server, &user.name);
    groups.push(LOGGED_IN.to_owned());
    groups.extend((user.name == oauth::ADMINISTRATOR).then(|| "system:cluster-admins".to_owned()));
    User { groups: User::authenticated("", groups).groups, roles: Default::default(), ..user }
}

/// The names of the Groups that list a user.
pub(crate) fn groups_of(server: &Server, name: &str) -> Vec<String> {
    server.summaries_where(GROUPS, "", |group| has_member(group, name)).map(|it| it.entry.key.to_string()).collect()
}

pub(super) fn has_member(group: &Summary, name: &str) -> bool {
    matches!(group.policy.as_deref(), Some(Policy::Members(members)) if members.contains(name))
}

/// Whatever its scopes, a token may end itself.
pub(super) fn is_logout(user: &User, action: &Action) -> bool {
    user.login.as_deref() == Some(action.name)
        && (action.verb, action.group, action.resource) == ("delete", oauth::GROUP, "oauthaccesstokens")
}
