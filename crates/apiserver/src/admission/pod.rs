//! What a new pod gets from its service account, its priority class, its runtime class and its project.

use std::time::Duration;

use evenkeel_kinds::core::pod::{admission as rules, mirror};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::service_ca;
use serde_json::Value;

use super::{node_selector, priority, random_suffix, runtime_class};
use crate::call::Call;
use crate::failure::Failure;

const ACCOUNTS: &str = "serviceaccounts";

/// A controller gives each new namespace its `default` account, and a pod can arrive just before it has.
const DEFAULT_ACCOUNT_WAIT: Duration = Duration::from_secs(2);

pub(super) async fn mutate(call: &Call, pod: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    rules::tolerate_brief_outages(pod);
    if let Some(old) = old {
        rules::keep_priority(pod, old);
        return Ok(());
    }
    let name = pod["metadata"]["name"].as_str().unwrap_or(pod["metadata"]["generateName"].text()).to_owned();
    if !mirror::is_mirror(pod) {
        let account_name = rules::account_name(pod);
        let Some(account) = find_account(call, account_name).await? else {
            let why = format!("error looking up service account {}/{account_name}: it doesn't exist", call.namespace);
            return Err(call.forbidden(&name, why));
        };
        // Where no controller runs the authority, a pod would wait for its bundle for ever.
        let has_service_ca = call.server.summary("secrets", service_ca::NAMESPACE, service_ca::SECRET).is_some();
        rules::use_account(pod, &account, &random_suffix(), has_service_ca);
    } else if let Some(field) = mirror::reference(pod) {
        return Err(call.forbidden(&name, format!("a mirror pod may not refer to other objects, as {field} does")));
    }
    let class = priority::class_of(call, pod)?;
    rules::use_priority(pod, &class).map_err(|why| call.forbidden(&name, why))?;
    runtime_class::apply(call, pod)?;
    node_selector::impose(call, pod)
}

async fn find_account(call: &Call, name: &str) -> Result<Option<Value>, Failure> {
    let (server, deadline) = (&call.server, tokio::time::Instant::now() + DEFAULT_ACCOUNT_WAIT);
    loop {
        let revision = server.store.revision();
        let account = server.object(ACCOUNTS, &call.namespace, name)?;
        if account.is_some() || name != "default" {
            return Ok(account);
        }
        if tokio::time::timeout_at(deadline, server.store.watch(&ACCOUNTS.into(), revision).next()).await.is_err() {
            return Ok(None);
        }
    }
}
