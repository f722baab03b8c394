//! A pod's or a build's log, as it is written.

use std::time::Duration;

use evenkeel_kinds::json::Json;
use http_body_util::BodyExt;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::object::Subject;
use super::{Outcome, steps, still};
use crate::Response;
use crate::fault::Fault;
use crate::live::{self, Outlet};
use crate::resource::item;
use crate::view::parts::tick;
use crate::visit::{Visit, escaped};

const FIRST_LINES: u32 = 2000;
const RETRY: Duration = Duration::from_secs(1);

pub(super) fn has_any(resource: &str) -> bool {
    ["pods", "builds.build.openshift.io", "deploymentconfigs.apps.openshift.io"].contains(&resource)
}

/// The pod's container that the visitor has chosen, and the means to choose another.
pub(super) fn containers(subject: &Subject) -> (String, Markup) {
    let (spec, asked) = (&subject.object["spec"], subject.visit.query.text("container"));
    let all = ["containers", "initContainers", "ephemeralContainers"].iter().flat_map(|list| spec[list].items());
    let all = Vec::from_iter(all.map(|it| it["name"].text()));
    let usual = subject.object["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].text();
    let chosen = [asked, usual].into_iter().find(|it| all.contains(it)).or(all.first().copied()).unwrap_or_default();
    let choice = html! {
        @if !all.is_empty() {
            label.tick { span { "Container" } select name="container" { @for name in &all { option selected[*name == chosen] { (name) } } } }
        }
    };
    (chosen.into(), choice)
}

pub(super) fn show(subject: &Subject) -> Outcome {
    let ((container, choice), is_previous) = (containers(subject), subject.visit.query.has("previous"));
    let content = html! {
        form.toolbar data-choice {
            (choice)
            @if subject.is("pods") { (tick("previous", "Before its last restart", is_previous)) }
            span #state.faint role="status" { "Connecting…" }
        }
        pre.screen.log tabindex="0" role="log" aria-live="off" aria-label="Log" data-log={ "?container=" (escaped(&container)) @if is_previous { "&previous" } } {}
    };
    still(subject.title(), subject.frame(html! {}, content))
}

pub(crate) fn follow(visit: Visit) -> Result<Response, Fault> {
    let path = match &steps(&visit.path)[..] {
        [_, project, resource, name, _] if has_any(resource) => item(resource, project, name),
        _ => return Err(Fault::NoPage),
    };
    let (container, is_previous) = (escaped(visit.query.text("container")), visit.query.has("previous"));
    let path = format!("{path}/log?follow=true&tailLines={FIRST_LINES}&container={container}&previous={is_previous}");
    live::answer(visit, async move |visit, outlet| {
        loop {
            match visit.api.open(http::Request::get(&path), String::new()).await {
                Ok(response) => return relay(response, &outlet).await,
                Err(Fault::LoggedOut) => return Ok(()),
                // It may be waiting to start.
                Err(fault) if !is_previous && !matches!(fault.status().as_u16(), 403 | 404) => {
                    outlet.send(json!({"state": fault.to_string()})).await?
                }
                Err(fault) => return outlet.send(ended(&fault.to_string())).await,
            }
            tokio::time::sleep(RETRY).await;
        }
    })
}

fn ended(why: &str) -> Value {
    json!({"state": why, "end": true})
}

async fn relay(response: Response, outlet: &Outlet) -> Result<(), Fault> {
    outlet.send(json!({"state": "Following", "clear": true})).await?;
    let (mut body, mut pending) = (response.into_body(), Vec::new());
    while let Some(frame) = body.frame().await {
        pending.extend(frame.map_err(Fault::Unreadable)?.into_data().unwrap_or_default());
        let whole = Vec::from_iter(pending.drain(..whole_characters(&pending)));
        outlet.send(json!({"text": String::from_utf8_lossy(&whole)})).await?;
    }
    outlet.send(ended("The log has ended")).await
}

/// How many of the bytes don't belong to a character that is still to be completed.
fn whole_characters(bytes: &[u8]) -> usize {
    let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
    bytes.len() - if is_unfinished { last.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_character_that_is_cut_waits_for_its_rest() {
        let cases: [&[u8]; 5] = [b"", b"a\xE2\x82", b"a\xE2\x82\xAC", b"a\xFF", b"\xFFa\xF0"];
        assert_eq!(cases.map(super::whole_characters), [0, 1, 4, 2, 2]);
    }
}
