//! Keeps each definition's status, and deletes the objects of one that is being deleted.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_kinds::apiextensions::{APPROVAL, CLEANUP, is_protected_group};
use evenkeel_kinds::json::Json;
use evenkeel_schema::time;
use evenkeel_store::{Revision, Write, WriteError};
use futures::future::{BoxFuture, select_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::names::Verdict;
use super::{COLLECTION, load};
use crate::failure::Failure;
use crate::own::{self, RETRY_PAUSE, condition, set_condition};
use crate::server::Server;
use crate::stored::{self, Entry};

const PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// How many writes are made at a time, and so share a commit.
const GROUP_SIZE: usize = 64;

pub(crate) async fn run(server: Arc<Server>) {
    // The revisions that need nothing more, unless another definition gives up a name.
    let mut settled: HashMap<Arc<str>, Revision> = HashMap::new();
    loop {
        let since = server.store.revision();
        load(&server);
        let mut wakers: Vec<BoxFuture<()>> = vec![own::change(&server, COLLECTION, since, |_| true).boxed()];
        let due: Vec<_> = {
            let known = server.definitions.0.lock();
            settled.retain(|name, revision| known.get(name).is_some_and(|it| it.revision == *revision));
            let due = known.iter().filter(|(name, _)| !settled.contains_key(*name));
            due.map(|(name, it)| (name.clone(), it.revision, it.verdict.clone(), it.is_established())).collect()
        };
        for (name, revision, verdict, is_established) in due {
            let Some(entry) = server.store.get(COLLECTION, &name).filter(|it| it.revision == revision) else {
                continue;
            };
            match tend(&server, &entry, &verdict, is_established).await {
                Ok(Progress::Done) if verdict.conflict.is_none() => drop(settled.insert(name, revision)),
                Ok(Progress::Done) => {}
                Ok(Progress::ObjectsRemain) => {
                    let server = &server;
                    wakers.push(async move { own::change(server, &name, since, |_| true).await }.boxed());
                }
                Err(cause) => {
                    tracing::warn!("the definition {name} can't be brought up to date: {cause}");
                    wakers.push(tokio::time::sleep(RETRY_PAUSE).boxed());
                }
            }
        }
        select_all(wakers).await;
    }
}

enum Progress {
    Done,
    ObjectsRemain,
}

async fn tend(
    server: &Arc<Server>,
    entry: &Entry,
    verdict: &Verdict,
    is_established: bool,
) -> Result<Progress, Failure> {
    let (name, definition) = (&*entry.key, stored::decode(entry)?);
    let metadata = &definition["metadata"];
    let mut status = status_of(&definition, verdict, is_established);
    let is_ending = !metadata["deletionTimestamp"].is_null() && metadata["finalizers"].texts().any(|it| it == CLEANUP);
    // A definition that was refused a built-in kind's name has no objects of its own.
    let remaining =
        if is_ending && !server.catalog.is_built_in(name) { delete_objects(server, name).await? } else { 0 };
    if remaining > 0 {
        let why = format!("{remaining} of its objects wait for their finalizers");
        set_condition(&mut status, condition("Terminating", true, "InstanceDeletionInProgress", &why));
    } else if is_ending {
        let others: Vec<_> = metadata["finalizers"].texts().filter(|it| *it != CLEANUP).collect();
        own::amend(server, &format!("{PATH}/{name}"), &definition, json!({"metadata": {"finalizers": others}})).await?;
        return Ok(Progress::Done);
    }
    if status != definition["status"] {
        // A merge patch keeps the fields that it doesn't name.
        for optional in ["singular", "shortNames", "listKind", "categories"] {
            status["acceptedNames"][optional] = status["acceptedNames"][optional].take();
        }
        own::amend(server, &format!("{PATH}/{name}/status"), &definition, json!({"status": status})).await?;
    }
    Ok(if remaining > 0 { Progress::ObjectsRemain } else { Progress::Done })
}

fn status_of(definition: &Value, verdict: &Verdict, is_established: bool) -> Value {
    let mut status = definition["status"].clone();
    status.set("acceptedNames", verdict.accepted.clone());
    if is_protected_group(definition["spec"]["group"].text()) {
        let approval = definition["metadata"]["annotations"][APPROVAL].text();
        let (holds, reason, message) = match approval.starts_with("unapproved") {
            true => (false, "UnapprovedAnnotation", format!("not approved: {approval:?}")),
            false => (true, "ApprovedAnnotation", format!("approved in {approval}")),
        };
        set_condition(&mut status, condition("KubernetesAPIApprovalPolicyConformant", holds, reason, &message));
    }
    let (reason, message) = verdict.conflict.clone().unwrap_or(("NoConflicts", "no conflicts found".into()));
    set_condition(&mut status, condition("NamesAccepted", verdict.conflict.is_none(), reason, &message));
    let (reason, message) = match is_established {
        true => ("InitialNamesAccepted", "the initial names have been accepted"),
        false => ("NotAccepted", "not all names are accepted"),
    };
    set_condition(&mut status, condition("Established", is_established, reason, message));
    status
}

/// Returns how many are left. It works on the store itself, so no webhook is needed, nor a version that is served.
async fn delete_objects(server: &Server, collection: &str) -> Result<usize, Failure> {
    let entries = server.store.list(collection, "").entries;
    let deleting = futures::stream::iter(entries).map(Ok).try_for_each_concurrent(GROUP_SIZE, |entry| async move {
        let mut object = stored::decode(&entry)?;
        let metadata = &mut object["metadata"];
        let delete = metadata["finalizers"].is_blank();
        if !delete && metadata["deletionTimestamp"].is_null() {
            metadata.set("deletionTimestamp", time::format(Timestamp::now()));
            metadata.set("deletionGracePeriodSeconds", 0);
            metadata.set("generation", metadata["generation"].int().saturating_add(1));
        } else if !delete {
            return Ok(());
        }
        let (key, value) = (entry.key.clone(), stored::encode(&object)?);
        let write = Write { collection: collection.into(), key, expected: Some(entry.revision), value, delete };
        match server.store.write(write).await {
            Ok(_) | Err(WriteError::Conflict) => Ok(()),
            Err(cause) => Err(Failure::internal(cause)),
        }
    });
    deleting.await?;
    Ok(server.store.list(collection, "").entries.len())
}
