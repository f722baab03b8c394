//! Why the API refuses a workload's pods.
//!
//! No such pod exists, so all there is to go by is the refusal. The object that it names is then read, for the evidence.

use evenkeel_schema::Quantity;
use serde_json::{Value, json};

use super::{makers, pods_of};
use crate::Code;
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes};
use crate::kinds::{self, ACCOUNT, CRON_JOB, DAEMON_SET, JOB, Kind, LIMIT_RANGE, QUOTA};
use crate::object::{Json, Object, containers, happened, is_live};
use crate::rules::pod::Owner;
use crate::rules::{extension, node};
use crate::text::{has_any, listed, nearest, word};

/// What the API said to the workload's last try, if it still lacks pods.
pub(crate) fn latest<'f>(case: &Case<'f>, kind: Kind, workload: &'f Value) -> Option<&'f str> {
    let makers = makers(case, kind, workload);
    let all = pods_of(case, &makers, workload.namespace());
    makers.iter().find_map(|maker| {
        let (status, pods) =
            (&maker["status"], all.iter().filter(|pod| pod.is_controlled_by(maker) && is_live(pod)).count());
        let wanted = match kind {
            DAEMON_SET => status["desiredNumberScheduled"].int(),
            JOB if maker.is("Failed") || maker["spec"]["suspend"] == true => 0,
            JOB => maker["spec"]["parallelism"].int(),
            CRON_JOB => 1,
            _ => maker["spec"]["replicas"].int(),
        };
        usize::try_from(wanted).ok().filter(|wanted| pods < *wanted)?;
        if maker.is("ReplicaFailure") {
            return Some(maker.condition("ReplicaFailure")["message"].text());
        }
        let events = case.events(maker, &["FailedCreate", "SuccessfulCreate"]);
        let refusal = events.iter().find(|event| event["reason"] == "FailedCreate")?;
        let is_over = events
            .iter()
            .any(|event| event["reason"] != "FailedCreate" && happened(event).text() > happened(refusal).text());
        (!is_over).then(|| refusal["message"].text())
    })
}

pub(super) fn diagnose<'f>(case: &Case<'f>, kind: Kind, workload: &'f Value) -> Causes {
    let is_blank = |it: &Value| it["image"].text().trim().is_empty();
    let waits_for_image = containers(&workload["spec"]["template"]["spec"]).any(is_blank);
    let message = latest(case, kind, workload).filter(|_| !waits_for_image);
    message.map(|message| explain(case, kind, workload, message)).unwrap_or_default()
}

pub(crate) fn explain<'f>(case: &Case<'f>, kind: Kind, workload: &'f Value, message: &str) -> Causes {
    let (id, namespace, owner) = (kind.id(workload.name()), workload.namespace(), Owner::itself(kind, workload));
    let said = message.split_once(" is forbidden: ").map_or(message, |it| it.1);
    let (evidence, edit) = (format!("The API refuses the pods of {id}: {said}"), owner.command(case, "edit", ""));
    let own = |code, why: &str| Cause::new(code, kind, workload, format!("{id} can't make its pods: {why}."));
    let cause = if let Some(name) = between(said, "failed calling webhook \"", "\"") {
        return extension::unanswered(case, name, kind, workload, &evidence);
    } else if let Some(name) = between(said, "admission webhook \"", "\"") {
        let summary = format!("The admission webhook {name} refuses the pods of {id}.");
        let object = extension::holder(case, name).map_or(id.clone(), |(kind, holder, _)| kind.id(holder.name()));
        Cause::named(Code::WebhookRefuses, object, "", summary).fixed_by("Change the pod as the webhook asks", edit)
    } else if let Some(name) = between(said, "ValidatingAdmissionPolicy '", "'") {
        let (object, summary) = (
            format!("validatingadmissionpolicy/{name}"),
            format!("The admission policy {name} refuses the pods of {id}."),
        );
        Cause::named(Code::AdmissionPolicyRefuses, object, "", summary)
            .fixed_by("Change the pod as the policy asks", edit)
    } else if let Some(name) = between(said, "exceeded quota: ", ",").or(between(said, "failed quota: ", ":")) {
        quota(case, name, workload, &owner, said)
    } else if has_any(said, &["security context constraint"]) {
        let fields = said
            .split([',', '[', ']'])
            .filter(|part| part.contains("provider restricted-v2:"))
            .filter_map(|it| it.split_once("restricted-v2: "));
        own(
            Code::ConstraintRefuses,
            "they ask for more privilege than any security context constraint (SCC) of their service account allows",
        )
        .because_all(fields.map(|(_, field)| format!("Under restricted-v2: {field}")))
        .fixed_by("Take those settings out. Only if the pod needs them, ask an administrator for a wider SCC", edit)
    } else if has_any(said, &["violates podsecurity"]) {
        own(Code::PodSecurityRefuses, "they break the namespace's Pod Security level")
            .fixed_by("Give the pod the settings that are named", edit)
    } else if has_any(said, &["usage per ", "request ratio per "]) || is_over_default(case, workload, said) {
        let range = case
            .each(LIMIT_RANGE, namespace)
            .find(|it| said.contains(&format!("{:?}", it.name())))
            .or(case.each(LIMIT_RANGE, namespace).next());
        let summary = format!(
            "The resources that the pods of {id} ask for are outside the namespace's LimitRange, or above the limit that it gives by default."
        );
        let object = range.map_or(id.clone(), |it| LIMIT_RANGE.id(it.name()));
        Cause::named(Code::LimitRangeRefuses, object, namespace, summary)
            .fixed_by("Bring the requests and limits within the range", edit)
    } else if let Some(cause) = missing_account(case, workload) {
        cause
    } else if has_any(said, &["node label selector", "node selector"]) {
        selector_conflict(case, kind, workload)
    } else {
        own(Code::PodsRefused, "the API refuses them").fixed_by("Correct what the refusal names", edit)
    };
    vec![cause.because(evidence)]
}

/// A request is above a limit that the workload itself doesn't state.
fn is_over_default(case: &Case, workload: &Value, said: &str) -> bool {
    let Some(resource) = between(said, "must be less than or equal to ", " limit") else { return false };
    containers(&workload["spec"]["template"]["spec"]).any(|it| it["resources"]["limits"][resource].is_null())
        && case.each(LIMIT_RANGE, workload.namespace()).next().is_some()
}

fn between<'t>(text: &'t str, start: &str, end: &str) -> Option<&'t str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn quota(case: &Case, name: &str, workload: &Value, owner: &Owner, said: &str) -> Cause {
    let (id, namespace) = (QUOTA.id(name), workload.namespace());
    if let Some((_, unstated)) = said.split_once("must specify ") {
        let summary = format!(
            "The quota {name} admits only pods that state their {}.",
            listed(unstated.split("; ").map(|it| it.split(' ').next().unwrap_or(it)))
        );
        let state =
            owner.command(case, "set resources", "--requests=cpu=100m,memory=128Mi --limits=cpu=500m,memory=256Mi");
        return Cause::named(Code::QuotaExceeded, id, namespace, summary)
            .fixed_by("State what the containers need", state);
    }
    let amounts = |label| between(&format!("{said}, "), label, ", ").map(String::from).unwrap_or_default();
    let (requested, status) =
        (amounts("requested: "), case.find(QUOTA, namespace, name).present().map_or(&Value::Null, |it| &it["status"]));
    let requested: Vec<_> = requested.split(',').filter_map(|it| it.split_once('=')).collect();
    let used = requested.iter().filter_map(|(resource, more)| {
        Some(format!(
            "{resource}: {} of {} is used, and {more} more is asked for.",
            status["used"][resource].as_str()?,
            status["hard"][resource].as_str()?
        ))
    });
    let enough = |(resource, more): &(&str, &str)| {
        let milli = |text: &str| Quantity::parse(text).map_or(0, Quantity::milli);
        let pods = workload["spec"]["replicas"].int().max(1);
        let all = milli(status["used"][resource].text()).saturating_add(milli(more).saturating_mul(pods));
        (
            (*resource).to_owned(),
            json!(Quantity::parse(&format!("{all}m")).map(|it| it.to_string()).unwrap_or_default()),
        )
    };
    let patch = json!({"spec": {"hard": Value::from_iter(requested.iter().map(enough))}});
    let summary =
        format!("The namespace's quota {name} has no room for more {}.", listed(requested.iter().map(|it| it.0)));
    let raise = case.command(namespace, format!("patch {} -p {}", word(&id), word(patch)));
    Cause::named(Code::QuotaExceeded, id, namespace, summary)
        .because_all(used)
        .fixed_by("Use less, or have an administrator raise the quota", raise)
}

fn missing_account(case: &Case, workload: &Value) -> Option<Cause> {
    let (name, namespace) =
        (workload["spec"]["template"]["spec"]["serviceAccountName"].as_str()?, workload.namespace());
    let Found::Absent = case.find(ACCOUNT, namespace, name) else { return None };
    let near = nearest(name, case.names(ACCOUNT, namespace).iter().map(Object::name));
    let cause = Cause::named(
        Code::AccountMissing,
        ACCOUNT.id(name),
        namespace,
        format!("The service account {name} doesn't exist."),
    );
    let create = case.command(namespace, format!("create serviceaccount {}", word(name)));
    Some(
        cause
            .because_all(near.first().map(|it| format!("There is one named {it}. Is that meant?")))
            .fixed_by("Create it", create),
    )
}

pub(super) fn selector_conflict(case: &Case, kind: Kind, workload: &Value) -> Cause {
    let own = crate::text::labels(&workload["spec"]["template"]["spec"]["nodeSelector"]);
    let project = node::project_selector(case, workload.namespace()).map(|it| format!(", {it}")).unwrap_or_default();
    let summary = format!(
        "{} has no pods: its node selector, {own}, contradicts its project's{project}.",
        kind.id(workload.name())
    );
    let lift =
        format!("annotate --overwrite {} openshift.io/node-selector=", kinds::NAMESPACE.id(workload.namespace()));
    Cause::new(Code::NodeSelectorConflict, kind, workload, summary)
        .fixed_by("Change its selector, or have an administrator lift the project's", case.command("", lift))
}
