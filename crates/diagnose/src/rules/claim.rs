//! Why a claim has no volume.

use evenkeel_schema::Quantity;
use serde_json::Value;

use super::pod;
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes};
use crate::kinds::{CLAIM, POD, STATEFUL_SET, STORAGE_CLASS, VOLUME};
use crate::object::{Json, Object, has_ended};
use crate::text::{listed, word};
use crate::{Code, Stage, Standing};

/// For a volume that exists to be bound, for a provisioner to show itself, and for one that has to finish.
const BINDING_SECONDS: i64 = 2;
const PROVISIONER_SECONDS: i64 = 10;
const PROVISIONING_SECONDS: i64 = 120;
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// One that waits for its first pod is held up by whatever holds that up.
pub(super) fn diagnose<'f>(case: &Case<'f>, claim: &'f Value) -> Causes {
    let causes = state(case, claim);
    if causes.is_empty() && claim["status"]["phase"] == "Pending" {
        pod::diagnose_all(case, &users(case, claim))
    } else {
        causes
    }
}

pub(super) fn users<'f>(case: &Case<'f>, claim: &Value) -> Vec<&'f Value> {
    let mounts = |pod: &Value| {
        pod["spec"]["volumes"].items().iter().any(|it| it["persistentVolumeClaim"]["claimName"] == claim.name())
    };
    case.each(POD, claim.namespace()).filter(|pod| !has_ended(pod) && mounts(pod)).collect()
}

pub(super) fn state<'f>(case: &Case<'f>, claim: &'f Value) -> Causes {
    case.once(CLAIM, claim, || {
        let (id, volume) = (CLAIM.id(claim.name()), claim["spec"]["volumeName"].text());
        let found = match claim["status"]["phase"].text() {
            "Bound" => {
                case.link(Stage::Volume, Standing::Working, format!("{id} is bound"));
                None
            }
            "Lost" => Some(
                Cause::new(Code::VolumeLost, CLAIM, claim, format!("{id} has lost its volume."))
                    .because(format!("The PersistentVolume {volume} is gone, or belongs to another claim."))
                    .fixed_by(
                        "Put that volume back or, to start empty, delete the claim and make it again",
                        case.command(claim.namespace(), format!("delete {id}")),
                    ),
            ),
            _ => pending(case, claim),
        };
        Vec::from_iter(found)
    })
}

fn pending(case: &Case, claim: &Value) -> Option<Cause> {
    let (id, name, age) =
        (CLAIM.id(claim.name()), claim["spec"]["storageClassName"].text(), case.age(claim.last_change()));
    case.link(Stage::Volume, Standing::Waiting, format!("{id} waits for its first pod, or for its volume"));
    let class = match case.find(STORAGE_CLASS, "", name) {
        Found::Present(class) if class["provisioner"] != NO_PROVISIONER && claim["spec"]["volumeName"].is_blank() => {
            class
        }
        Found::Absent
            if !name.is_empty() && !case.each(VOLUME, "").any(|it| it["spec"]["storageClassName"] == name) =>
        {
            let all = listed(case.names(STORAGE_CLASS, "").iter().map(Object::name));
            let cause = Cause::new(
                Code::StorageClassMissing,
                CLAIM,
                claim,
                format!("{id} asks for the storage class {name}, which doesn't exist."),
            );
            return Some(
                cause
                    .because(format!("The cluster's classes: {all}."))
                    .fixed_by("Create the class, or make the claim again with the default one", remake(case, claim)),
            );
        }
        Found::Unknown => return None,
        _ => return unmatched(case, claim).filter(|_| age >= BINDING_SECONDS),
    };
    let latest = case.events(claim, &["ProvisioningFailed", "Provisioning"]).first().copied();
    let is_wanted = class["volumeBindingMode"] != "WaitForFirstConsumer"
        || !claim.annotation("volume.kubernetes.io/selected-node").is_empty();
    let has_failed = latest.is_some_and(|event| event["reason"] == "ProvisioningFailed");
    let is_overdue = is_wanted && age >= if latest.is_some() { PROVISIONING_SECONDS } else { PROVISIONER_SECONDS };
    let what = if has_failed { "refuses or fails to make one" } else { "has made none, and may not be installed" };
    let summary =
        format!("{id} has no volume: the provisioner {} of its class {name} {what}.", class["provisioner"].text());
    let cause = Cause::new(Code::NoVolume, CLAIM, claim, summary)
        .because(latest.map_or("The provisioner has left no event.".into(), pod::quoted));
    (has_failed || is_overdue).then(|| {
        cause.fixed_by(
            "Correct the provisioner or the claim, or make the claim again with the default class",
            remake(case, claim),
        )
    })
}

/// For a claim that only an existing volume can meet.
fn unmatched(case: &Case, claim: &Value) -> Option<Cause> {
    let (id, spec) = (CLAIM.id(claim.name()), &claim["spec"]);
    let size = |text: &Value| Quantity::parse(text.text()).map_or(0, Quantity::whole);
    let misfit = |volume: &Value| match &volume["spec"] {
        _ if volume["status"]["phase"] != "Available" => Some(format!("is {}", volume["status"]["phase"].text())),
        own if own["storageClassName"].text() != spec["storageClassName"].text() => {
            Some(format!("has the class {:?}", own["storageClassName"].text()))
        }
        own if size(&own["capacity"]["storage"]) < size(&spec["resources"]["requests"]["storage"]) => {
            Some(format!("has only {}", own["capacity"]["storage"].text()))
        }
        own if !spec["accessModes"].items().iter().all(|mode| own["accessModes"].items().contains(mode)) => {
            Some(format!("offers only {}", listed(own["accessModes"].texts())))
        }
        _ => None,
    };
    let named = |volume: &&Value| spec["volumeName"].is_blank() || spec["volumeName"] == volume.name();
    let misfits: Vec<_> = case
        .each(VOLUME, "")
        .filter(named)
        .map(|volume| Some(format!("The volume {} {}.", volume.name(), misfit(volume)?)))
        .collect();
    if misfits.contains(&None) && case.age(claim.last_change()) < PROVISIONING_SECONDS {
        return None;
    }
    let asked = format!(
        "It asks for {} as {}, of the class {:?}.",
        spec["resources"]["requests"]["storage"].text(),
        listed(spec["accessModes"].texts()),
        spec["storageClassName"].text()
    );
    let cause = Cause::new(
        Code::NoVolume,
        CLAIM,
        claim,
        format!("No PersistentVolume suits {id}, and nothing makes one for it."),
    );
    let cause = cause
        .because(asked)
        .because_all(spec["volumeName"].as_str().map(|name| format!("It names the volume {name}.")))
        .because_all(misfits.into_iter().flatten().take(3));
    let is_reusable = |it: &&Value| {
        it["status"]["phase"] == "Released" && it["spec"]["storageClassName"].text() == spec["storageClassName"].text()
    };
    if let Some(volume) = case.each(VOLUME, "").filter(named).find(is_reusable) {
        let free =
            case.command("", format!(r#"patch {} -p '{{"spec":{{"claimRef":null}}}}'"#, VOLUME.id(volume.name())));
        return Some(cause.fixed_by("To give the claim that released volume, with its data", free));
    }
    Some(cause.fixed_by("Create such a volume, or make the claim again with the default class", remake(case, claim)))
}

/// A claim's class can't be changed, and one that was never bound holds no data.
fn remake(case: &Case, claim: &Value) -> String {
    let makes_it = |set: &&Value| {
        set["spec"]["volumeClaimTemplates"]
            .items()
            .iter()
            .any(|it| claim.name().starts_with(&format!("{}-{}-", it.name(), set.name())))
    };
    if let Some(set) = case.each(STATEFUL_SET, claim.namespace()).find(makes_it) {
        let (id, file) = (STATEFUL_SET.id(set.name()), word(format!("{}.yaml", set.name())));
        let save = case.command(claim.namespace(), format!("get {id} -o yaml >{file}"));
        return format!(
            "{save}\n# The claim comes from {id}. Correct its volumeClaimTemplates in {file}, delete both, and create it from that file"
        );
    }
    let patch = word(r#"{"metadata":{"annotations":null},"spec":{"storageClassName":null,"volumeName":null}}"#);
    let changed = case.command(
        claim.namespace(),
        format!("patch {} --type=merge -p {patch} --dry-run=client -o json", CLAIM.id(claim.name())),
    );
    format!("{changed} | {}", case.command(claim.namespace(), "replace --force -f -"))
}
