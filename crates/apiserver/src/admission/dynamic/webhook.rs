//! Asking one webhook, and asking all the validating ones.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use evenkeel_cel::Scope;
use evenkeel_kinds::check::names;
use evenkeel_kinds::json::Json;
use evenkeel_schema::{conform, shape_of};
use futures::future::join_all;
use serde_json::{Value, json};

use super::attempt::{Attempt, Objects, Rights, Seen};
use super::conditions::{self, Conditions};
use super::matching::Matcher;
use super::{Parsed, VALIDATING, parsed};
use crate::call::Call;
use crate::failure::Failure;
use crate::outbound;
use crate::stored::Summarized;

pub(super) struct Webhook {
    pub(super) name: String,
    pub(super) configuration: String,
    mutating: bool,
    /// Whether it is asked again after others have changed the object.
    pub(super) reinvoked: bool,
    fails_open: bool,
    matcher: Matcher,
    conditions: Conditions,
    client_config: Value,
    timeout: Duration,
    is_v1: bool,
}

/// Why a webhook gave no verdict.
#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("failed to call webhook: {0}")]
    Call(#[from] outbound::Error),
    #[error("received invalid webhook response: {0}")]
    Answer(&'static str),
    #[error("received invalid webhook response: {0}")]
    Shape(#[from] evenkeel_schema::Mismatch),
}

#[derive(Debug, thiserror::Error)]
#[error("failed calling webhook {name:?}: {problem}")]
struct CallError {
    name: String,
    problem: Problem,
}

/// The webhooks of the stored configurations, in the order in which they are asked.
pub(super) fn all(stored: &[Summarized]) -> impl Iterator<Item = &Webhook> {
    stored.iter().flat_map(|it| if let Some(Parsed::Webhooks(hooks)) = parsed(it) { &hooks[..] } else { &[] })
}

/// All are asked at once. Of several refusals, the first in their order is told.
pub(super) async fn validate(attempt: &Attempt<'_>, objects: Objects<'_>) -> Result<(), Failure> {
    let stored: Vec<_> = attempt.call.server.summaries(VALIDATING, "").collect();
    let mut asking = Vec::new();
    for hook in all(&stored) {
        if let Some(seen) = hook.concerns(attempt, objects).await? {
            let turn = format!("round_0_index_{}", asking.len());
            asking.push(async move { hook.ask(attempt.call, &seen, &turn).await });
        }
    }
    join_all(asking).await.into_iter().try_for_each(|verdict| verdict.map(drop))
}

impl Webhook {
    pub(super) fn all_in(configuration: &Value) -> Vec<Self> {
        let of = |hook: &Value| Self {
            name: hook["name"].text().into(),
            configuration: configuration["metadata"]["name"].text().into(),
            mutating: configuration["kind"] == "MutatingWebhookConfiguration",
            reinvoked: hook["reinvocationPolicy"] == "IfNeeded",
            fails_open: hook["failurePolicy"] == "Ignore",
            matcher: Matcher::of_webhook(hook),
            conditions: Conditions::of(hook),
            client_config: hook["clientConfig"].clone(),
            timeout: Duration::from_secs(hook["timeoutSeconds"].int().unsigned_abs()),
            is_v1: hook["admissionReviewVersions"].texts().find(|it| ["v1", "v1beta1"].contains(it)) == Some("v1"),
        };
        configuration["webhooks"].items().iter().map(of).collect()
    }

    /// The attempt as this webhook wants to see it, if it does.
    pub(super) async fn concerns<'o>(
        &self,
        attempt: &Attempt<'_>,
        objects: Objects<'o>,
    ) -> Result<Option<Seen<'o>>, Failure> {
        let Some(resource) = self.matcher.matches(attempt, objects) else { return Ok(None) };
        let seen = attempt.seen_as(&resource, objects).await?;
        let rights = Rights(attempt.call, &seen);
        let holds = self.conditions.hold(&Scope::new(&conditions::inputs(&rights, &Value::Null, &Value::Null), &[]));
        match holds {
            Ok(holds) => Ok(holds.then_some(seen)),
            Err(_) if self.fails_open => Ok(None),
            Err(cause) => {
                let why = format!("a matchCondition of webhook {:?}: {cause}", self.name);
                Err(attempt.call.forbidden(attempt.name(objects), why))
            }
        }
    }

    /// Fails unless the request may go on. Returns the JSON patch, which may be empty. `turn` is for the audit log.
    pub(super) async fn ask(&self, call: &Call, seen: &Seen<'_>, turn: &str) -> Result<Vec<u8>, Failure> {
        let response =
            match self.exchange(call, seen).await.map_err(|problem| CallError { name: self.name.clone(), problem }) {
                Ok(response) => response,
                Err(cause) if self.fails_open => {
                    tracing::warn!("{cause}; its failurePolicy lets the request go on");
                    let stage = if self.mutating { "mutation" } else { "validating" };
                    call.annotate(format!("failed-open.{stage}.webhook.admission.k8s.io/{turn}"), self.name.clone());
                    return Ok(Vec::new());
                }
                Err(cause) => return Err(Failure::internal(cause)),
            };
        call.warn(response["warnings"].texts().map(String::from));
        for (key, value) in response["auditAnnotations"].entries() {
            if let key = format!("{}/{key}", self.name)
                && names::qualified(&key).is_ok()
            {
                call.annotate(key, value.text().into());
            }
        }
        if response["allowed"] != true {
            return Err(self.refusal(response["status"].clone()));
        }
        BASE64_STANDARD.decode(response["patch"].text()).map_err(Failure::internal)
    }

    /// Returns the `AdmissionResponse`.
    async fn exchange(&self, call: &Call, seen: &Seen<'_>) -> Result<Value, Problem> {
        let (uid, version) = (uuid::Uuid::new_v4().to_string(), if self.is_v1 { "v1" } else { "v1beta1" });
        let version = format!("admission.k8s.io/{version}");
        let mut review = json!({"kind": "AdmissionReview", "apiVersion": version, "request": seen.request});
        review["request"].set("uid", uid.as_str());
        review["request"]["object"] = Value::clone(&seen.new);
        review["request"]["oldObject"] = Value::clone(&seen.old);
        let mut answer = outbound::post_json(&call.server, &self.client_config, &review, self.timeout).await?;
        let mut response = answer.unset("response");
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(Problem::Answer(otherwise)) };
        require(response.is_object(), "it has no response")?;
        shape_of("admission/v1.AdmissionResponse").map(|shape| conform(&mut response, &shape)).transpose()?;
        // The older version asks for none of this.
        if self.is_v1 {
            let has_patch = !response["patch"].is_blank();
            require(response["uid"] == uid, "response.uid is not the request's")?;
            require(
                answer["apiVersion"] == version && answer["kind"] == "AdmissionReview",
                "it must have the apiVersion admission.k8s.io/v1 and the kind AdmissionReview",
            )?;
            require(self.mutating || !has_patch, "a validating webhook may not return response.patch")?;
            require(
                has_patch != response["patchType"].is_blank(),
                "response.patch and response.patchType go together",
            )?;
            require(!has_patch || response["patchType"] == "JSONPatch", "response.patchType must be JSONPatch")?;
        }
        Ok(response)
    }

    fn refusal(&self, mut status: Value) -> Failure {
        let why = [&status["message"], &status["reason"]].into_iter().find_map(Value::as_str);
        let why = why.map_or_else(|| " without explanation".to_owned(), |why| format!(": {why}"));
        status.set("message", format!("admission webhook {:?} denied the request{why}", self.name));
        Failure::Relayed(status)
    }
}
