//! `pods/eviction`: a deletion that disruption budgets may refuse.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::policy::{self, Refusal};
use evenkeel_store::Write;
use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::call::Call;
use crate::failure::{self, Failure};
use crate::http::{Body, Response, respond};
use crate::stored;
use crate::write::{self, DeleteOptions};

const BUDGETS: &str = "poddisruptionbudgets.policy";
const STALE_RETRY_SECONDS: u32 = 10;

pub(crate) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let (eviction, _) = super::read_request(call, body).await?;
    // The request's time limit bounds the tries.
    loop {
        let (entry, mut options) = (call.entry()?, DeleteOptions::of(call, eviction["deleteOptions"].clone())?);
        let pod = stored::decode(&entry)?;
        options.check_preconditions(call, &pod)?;
        let unreplaced = if options.dry_run { None } else { super::replacement::require(call, &pod).await? };
        let Some(paid) = pay(call, &pod, options.dry_run, unreplaced.as_deref()).await? else { continue };
        call.warn(unreplaced.map(|why| format!("pod {} is evicted although {why}", call.name)));
        // A pod that goes for free must not have become ready since.
        options.preconditions.copy_from(&pod["metadata"], if paid { "uid" } else { "resourceVersion" });
        match write::delete_one(call, &options, &entry.key).await {
            Err(Failure::Conflict(..)) if !paid => {}
            outcome => break outcome.map(drop)?,
        }
    }
    let mut status = failure::success();
    status.set("code", StatusCode::CREATED.as_u16());
    Ok(respond::json(StatusCode::CREATED, &status))
}

/// Takes the eviction out of the pod's budget, and says whether that cost anything. `None` if the budget has just changed.
async fn pay(call: &Call, pod: &Value, dry_run: bool, unreplaced: Option<&str>) -> Result<Option<bool>, Failure> {
    let mut covering = Vec::new();
    for entry in call.server.store.list(BUDGETS, &stored::key(&call.namespace, "")).entries {
        covering
            .extend(Some(stored::decode(&entry)?).filter(|budget| policy::covers(budget, pod)).map(|it| (entry, it)));
    }
    let (entry, budget) = match &mut covering[..] {
        [] => return Ok(Some(false)),
        [only] => only,
        several => {
            let names: Vec<_> = several.iter().map(|(_, budget)| budget["metadata"]["name"].text()).collect();
            let message = format!(
                "a pod with more than one PodDisruptionBudget can't be evicted, and this has {}",
                names.join(", ")
            );
            return Err(Failure::Relayed(json!({"code": 500, "message": message})));
        }
    };
    let paid = policy::spend(budget, pod, Timestamp::now()).map_err(|why| refuse(call, &why, unreplaced))?;
    if !paid || dry_run {
        return Ok(Some(paid));
    }
    let (key, expected, value) = (entry.key.clone(), Some(entry.revision), stored::encode(budget)?);
    let write = Write { collection: BUDGETS.into(), key, expected, value, delete: false };
    Ok(write::store_guarded(call, write, Vec::new()).await?.map(|_| true))
}

/// `drain` and autoscalers look for this code, this cause and these words.
fn refuse(call: &Call, why: &Refusal, unreplaced: Option<&str>) -> Failure {
    let mut details = json!({"causes": [{"reason": "DisruptionBudget", "message": why.to_string()}]});
    match why {
        Refusal::Backlog(_) => return call.forbidden(&call.name, why),
        Refusal::Stale(_) => details.set("retryAfterSeconds", STALE_RETRY_SECONDS),
        Refusal::Spent { .. } => {}
    }
    let mut message = String::from("Cannot evict pod as it would violate the pod's disruption budget.");
    message.extend(unreplaced.map(|why| format!(" The pod stays, since {why}")));
    Failure::Relayed(json!({"code": 429, "reason": "TooManyRequests", "message": message, "details": details}))
}
