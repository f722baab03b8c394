//! The cluster's version: what is available, how an upgrade is going, and those before it.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::openshift::config::{self, VERSION_NAME, VERSIONS};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{Outcome, Reply, live};
use crate::fault::Fault;
use crate::resource::{collection, item, page_of};
use crate::view::parts::{Tone, ago, badge, count, empty, heading, proof, seconds_between, section, span};
use crate::view::table;
use crate::visit::{Fields, Visit};

pub(super) async fn show(visit: &Visit) -> Outcome {
    let follows = [collection(VERSIONS, ""), collection("machineconfigpools.machineconfiguration.openshift.io", "")];
    let (version, pools) =
        (visit.api.get(&item(VERSIONS, "", VERSION_NAME)).await?, visit.api.visible(&follows[1]).await?);
    let accepted = version.condition("ReleaseAccepted");
    let body = html! {
        (heading("Administration", "Upgrade", html! { a.button href={ (page_of(VERSIONS, &version)) "/yaml" } { "Edit settings" } }))
        div.card.progress { (present(visit, &version, &pools)) }
        div {
            @if accepted["status"] == "False" { div.alert { p.title { "The last upgrade didn't go through" } p { (accepted["message"].text()) } } }
        }
        (section("Available", available(visit, &version)))
        (section("History", history(&version)))
    };
    live("Upgrade", body, follows)
}

fn present(visit: &Visit, version: &Value, pools: &[Value]) -> Markup {
    let is_asked =
        version["spec"]["desiredUpdate"]["version"].as_str().is_some_and(|it| it != config::completed(version));
    if !version.is("Progressing") && !is_asked {
        return html! { p { (badge(Tone::Good, "Running")) " " b { (config::completed(version)) } } };
    }
    let (tone, word, condition) = if version.is("Failing") {
        (Tone::Bad, "Going back", "Failing")
    } else {
        (Tone::Busy, "Upgrading", "Progressing")
    };
    html! {
        p { (badge(tone, word)) " " (version.condition(condition)["message"].text()) }
        (progress(version, pools))
        form method="post" { (proof(visit)) button name="cancel" { "Cancel and go back" } }
    }
}

/// Until the release has been checked, the pools count every machine as up to date.
fn progress(version: &Value, pools: &[Value]) -> Markup {
    let sum =
        |field: &str| pools.iter().map(|it| usize::try_from(it["status"][field].int()).unwrap_or(0)).sum::<usize>();
    let (done, all) = (sum("updatedMachineCount"), sum("machineCount"));
    html! {
        @if version["status"]["history"][0]["state"] == "Partial" && all > 0 { progress max=(all) value=(done) {} small { (done) " of " (count(all, "machine")) } }
        @else { progress {} }
    }
}

fn available(visit: &Visit, version: &Value) -> Markup {
    let all = version["status"]["availableUpdates"].items();
    if all.is_empty() {
        return empty(
            "No update is available",
            html! { p { (version.condition("RetrievedUpdates")["message"].text()) } },
        );
    }
    let rows = html! {
        @for update in all {
            tr {
                td { b { (update["version"].text()) } } td.long { code { (update["image"].text()) } }
                td {
                    form method="post" data-confirm={ "Upgrade the cluster to " (update["version"].text()) "?" } {
                        (proof(visit)) input type="hidden" name="version" value=(update["version"].text());
                        button.primary disabled[version.is("Progressing")] { "Upgrade" }
                    }
                }
            }
        }
    };
    table::of(&["Version", "Image", "Action"], rows)
}

fn history(version: &Value) -> Markup {
    let rows = html! {
        @for entry in version["status"]["history"].items() {
            @let state = match (entry["state"].text(), entry["completionTime"].is_null()) {
                ("Completed", _) => badge(Tone::Good, "Completed"),
                (_, true) => badge(Tone::Busy, "Under way"),
                (_, false) => badge(Tone::Bad, "Rolled back"),
            };
            tr {
                td { (entry["version"].text()) } td { (state) } td { (ago(&entry["startedTime"])) }
                td { (span(seconds_between(&entry["startedTime"], &entry["completionTime"]))) }
            }
        }
    };
    table::of(&["Version", "State", "Began", "Took"], rows)
}

pub(super) async fn request(visit: &Visit, form: &Fields) -> Outcome {
    let path = item(VERSIONS, "", VERSION_NAME);
    let version = visit.api.get(&path).await?;
    let update =
        match version["status"]["availableUpdates"].items().iter().find(|it| it["version"] == form.text("version")) {
            _ if form.has("cancel") => Value::Null,
            Some(update) => json!({"version": update["version"], "image": update["image"]}),
            None => return Err(Fault::Input("That version is no longer available.".into())),
        };
    visit.api.merge(&path, &json!({"spec": {"desiredUpdate": update}})).await?;
    Ok(Reply::Go(visit.path.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_are_counted_once_they_are_being_switched() {
        let pools = [1, 0].map(|done| json!({"status": {"machineCount": 1, "updatedMachineCount": done}}));
        let shown = |state| progress(&json!({"status": {"history": [{"state": state}]}}), &pools).0;
        assert_eq!(["Partial", "Completed"].map(|it| shown(it).contains("1 of 2 machines")), [true, false]);
    }

    #[test]
    fn a_partial_entry_is_under_way_until_it_has_an_end() {
        for (end, word) in [(Value::Null, "Under way"), (json!("2030-01-01T00:00:00Z"), "Rolled back")] {
            let version = json!({"status": {"history": [{"state": "Partial", "completionTime": end}]}});
            assert!(history(&version).0.contains(word), "{word}");
        }
    }
}
