//! Keeps tokens with an inactivity timeout alive while they are used. A token's `inactivityTimeoutSeconds` counts from
//! its creation, and is moved on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth::{self, ACCESS_TOKENS, CLIENTS};
use evenkeel_kinds::openshift::{config, providers};
use evenkeel_schema::time;
use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::failure::Failure;
use crate::own;
use crate::server::Server;

/// A token gets this much more than it is due, so that it is written no more often than that.
const SLACK_SECONDS: i64 = 60;
const PAUSE: Duration = Duration::from_secs(1);

/// The names of the tokens that were used just now. Each is that of a stored one, which bounds them.
#[derive(Default)]
pub(crate) struct Activity {
    used: Mutex<HashSet<String>>,
    noted: Notify,
}

impl Activity {
    pub(crate) fn note(&self, name: &str) {
        self.used.lock().insert(name.to_owned());
        self.noted.notify_one();
    }
}

/// For how long a token of this client may go unused, with the slack.
pub(super) fn allowance(server: &Server, client: &Value) -> Result<Option<i64>, Failure> {
    let settings = server.object(config::OAUTHS, "", config::NAME)?.unwrap_or_default();
    let usual = providers::seconds(settings["spec"]["tokenConfig"]["accessTokenInactivityTimeout"].text());
    let seconds = client["accessTokenInactivityTimeoutSeconds"].as_i64().or(usual);
    Ok(seconds.filter(|it| *it > 0).map(|it| it.saturating_add(SLACK_SECONDS).min(i32::MAX.into())))
}

pub(crate) async fn run(server: Arc<Server>) {
    let activity = &server.logins.activity;
    loop {
        activity.noted.notified().await;
        let used = std::mem::take(&mut *activity.used.lock());
        let extending: Vec<_> = used.iter().map(|name| extend(&server, name, Timestamp::now())).collect();
        for cause in join_all(extending).await.into_iter().filter_map(Result::err) {
            tracing::warn!("a token that is in use may time out: {cause}");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn extend(server: &Arc<Server>, name: &str, now: Timestamp) -> Result<(), Failure> {
    let Some(token) = server.object(ACCESS_TOKENS, "", name)? else { return Ok(()) };
    let client = server.object(CLIENTS, "", token["clientName"].text())?.unwrap_or_default();
    let age = now.duration_since(time::parse(token["metadata"]["creationTimestamp"].text()).unwrap_or(now)).as_secs();
    let wanted = allowance(server, &client)?.map(|seconds| (age + seconds).min(i32::MAX.into()));
    if wanted.is_some_and(|wanted| wanted - token["inactivityTimeoutSeconds"].int() < SLACK_SECONDS) {
        return Ok(());
    }
    let path = format!("/apis/{}/v1/oauthaccesstokens/{}", oauth::GROUP, own::escaped(name));
    own::amend(server, &path, &token, json!({"inactivityTimeoutSeconds": wanted})).await
}
