//! From an account at a provider to a user. An Identity counts only while it and its User name each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use evenkeel_kinds::check::names;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::providers::group_mark;
use evenkeel_kinds::openshift::user::{self, GROUPS, IDENTITIES, USERS};
use serde_json::{Value, json};

use super::Refusal;
use super::provider::{Account, Provider};
use crate::failure::Failure;
use crate::own;
use crate::server::Server;

/// Marks an account's id that had to be encoded to be part of a name.
const ENCODED: &str = "b64:";
/// On a Group that a login made, and that goes with its last member.
const GENERATED: &str = "oauth.openshift.io/generated";
const MAX_GROUPS: usize = 500;

/// The name and the UID of an object.
pub(crate) fn reference(object: &Value) -> Value {
    json!({"name": object["metadata"]["name"], "uid": object["metadata"]["uid"]})
}

pub(crate) fn user_of(server: &Server, identity: &Value) -> Result<Option<Value>, Failure> {
    let user = server.object(USERS, "", identity["user"]["name"].text())?;
    Ok(user.filter(|user| {
        user["metadata"]["uid"] == identity["user"]["uid"]
            && user["identities"].items().contains(&identity["metadata"]["name"])
    }))
}

/// Has the identity log in as `user`, or as nobody. Either object may be new.
pub(crate) async fn link(server: &Arc<Server>, mut identity: Value, user: Option<Value>) -> Result<(), Failure> {
    let name = identity["metadata"]["name"].clone();
    let others =
        |user: &Value| user["identities"].items().iter().filter(|it| **it != name).cloned().collect::<Vec<_>>();
    let is_replaced = |old: &Value| user.as_ref().is_none_or(|new| reference(new) != reference(old));
    if let Some(mut former) = user_of(server, &identity)?.filter(is_replaced) {
        former["identities"] = others(&former).into();
        own::save(server, USERS, &former).await?;
    }
    identity["user"] = json!({});
    if let Some(mut user) = user {
        user["identities"] = [others(&user), vec![name.clone()]].concat().into();
        own::save(server, USERS, &user).await?;
        identity["user"] = reference(&server.object(USERS, "", user["metadata"]["name"].text())?.unwrap_or_default());
    }
    own::save(server, IDENTITIES, &identity).await
}

/// The name and the UID of the account's user, who is made if the provider's `mappingMethod` allows.
pub(super) async fn user_for(server: &Arc<Server>, provider: &Provider, account: &Account) -> Result<Value, Refusal> {
    let is_plain = names::path_segment(&account.id).is_ok() && !account.id.starts_with(ENCODED);
    let id = if is_plain { account.id.clone() } else { format!("{ENCODED}{}", URL_SAFE_NO_PAD.encode(&account.id)) };
    let name = format!("{}:{id}", provider.name());
    let _alone = server.logins.mapping.lock().await;
    let stored = || Ok::<_, Failure>(server.object(IDENTITIES, "", &name)?.unwrap_or_default());
    let mut identity = stored()?;
    if identity["user"]["name"].is_blank() && provider.0["mappingMethod"] != "lookup" {
        let user = claim(server, provider, account, &name)?;
        identity["metadata"].set("name", name.as_str());
        identity.set("providerName", provider.name());
        identity.set("providerUserName", id);
        for (key, value) in
            [("preferred_username", &account.name), ("name", &account.full_name), ("email", &account.email)]
        {
            identity["extra"].set(key, Some(value.as_str()).filter(|it| !it.is_empty()));
        }
        link(server, identity, Some(user)).await?;
        identity = stored()?;
    }
    let unmapped =
        || Refusal::Unmapped(format!("The identity {name:?} has no user. An administrator can give it one."));
    let user = reference(&user_of(server, &identity)?.ok_or_else(unmapped)?);
    if let Some(groups) = &account.groups {
        follow_groups(server, provider, user["name"].text(), groups).await?;
    }
    Ok(user)
}

/// The user of the account's name, stored or new.
fn claim(server: &Server, provider: &Provider, account: &Account, identity: &str) -> Result<Value, Refusal> {
    let name = &account.name;
    user::name(name).map_err(|why| Refusal::Unmapped(format!("{name:?} can't be a user's name: it {why}.")))?;
    match server.object(USERS, "", name)? {
        None => Ok(json!({"metadata": {"name": name}, "fullName": account.full_name})),
        Some(user) if provider.0["mappingMethod"] == "add" || user["identities"].texts().all(|it| it == identity) => {
            Ok(user)
        }
        Some(_) => Err(Refusal::Unmapped(format!("The user {name:?} belongs to another identity than {identity:?}."))),
    }
}

/// Puts the user into the groups that the provider names, and takes them out of the others that it has ever named.
async fn follow_groups(server: &Arc<Server>, provider: &Provider, user: &str, named: &[String]) -> Result<(), Failure> {
    let (usable, unusable): (BTreeSet<_>, BTreeSet<_>) =
        named.iter().map(String::as_str).partition(|it| user::name(it).is_ok());
    let wanted: BTreeSet<_> = usable.iter().copied().take(MAX_GROUPS).collect();
    if let Some(first) = unusable.iter().chain(usable.difference(&wanted)).next() {
        tracing::warn!(
            "{user:?} is left out of groups that are too many or whose names are invalid, such as {first:?}"
        );
    }
    let (mark, mut groups) = (group_mark(provider.name()), server.objects(GROUPS, "")?);
    let absent: Vec<_> = wanted.iter().filter(|name| server.summary(GROUPS, "", name).is_none()).collect();
    groups.extend(absent.iter().map(|name| json!({"metadata": {"name": name, "annotations": {GENERATED: "true"}}})));
    for mut group in groups {
        let name = group["metadata"]["name"].text().to_owned();
        let (is_member, is_marked) =
            (group["users"].texts().any(|it| it == user), group["metadata"]["annotations"][&mark] == "synced");
        let mut users: Vec<_> = group["users"].texts().filter(|it| *it != user).map(String::from).collect();
        match wanted.contains(name.as_str()) {
            true if !(is_member && is_marked) => users.push(user.to_owned()),
            false if is_member && is_marked => {}
            _ => continue,
        }
        if users.is_empty() && group["metadata"]["annotations"][GENERATED] == "true" {
            own::delete(server, GROUPS, &name).await?;
            continue;
        }
        group["metadata"]["annotations"].set(&mark, "synced");
        group.set("users", users);
        own::save(server, GROUPS, &group).await?;
    }
    Ok(())
}
