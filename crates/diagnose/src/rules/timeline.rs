//! When outages began and ended, and what changed around them. It is all read from stored objects and events.

use std::time::Duration;

use evenkeel_evidence::{ENDPOINTS_LOST, ENDPOINTS_RESTORED, NETWORK_RESTORED};
use evenkeel_kinds::openshift::connectivity;
use serde_json::Value;

use crate::case::Case;
use crate::kinds::{self, CHECK, CONFIG_MAP, EVENT, Kind, NETWORK_POLICY, NODE, POD, SERVICE};
use crate::object::{Json, Object, containers, happened};
use crate::text::{listed, plain};
use crate::{Moment, Question, Subject};

/// Without `--since`, only the last outage within this time is told.
const RECENTLY: Duration = Duration::from_secs(3600);
const MOST_MOMENTS: usize = 200;
/// Of the events that aren't warnings, these tell of a change.
const CHANGES: [&str; 6] =
    ["ScalingReplicaSet", "Killing", "NodeNotReady", "NodeReady", "NodeNotSchedulable", "DeploymentCreated"];

pub(super) fn of(case: &Case, question: &Question) -> Vec<Moment> {
    let (path, scopes) = match &question.subject {
        Subject::Cluster if question.from.is_none() => (None, case.scopes(POD, &question.namespace)),
        Subject::Object(kinds::NAMESPACE, name) => (None, vec![&**name]),
        _ => (
            Some(case.path()),
            Vec::from_iter(std::collections::BTreeSet::from_iter(
                case.path().iter().map(|it| it.1.namespace()).filter(|it| !it.is_empty()),
            )),
        ),
    };
    let has_network =
        path.as_ref().is_none_or(|path| path.iter().any(|(kind, _)| [SERVICE, NODE, CHECK].contains(kind)));
    let is_concerned =
        |event: &&Value| path.as_ref().is_none_or(|path| path.iter().any(|(kind, it)| is_about(event, *kind, it)));
    let selected = |scope, reason| case.select(EVENT, scope, &format!("reason={reason}"));
    let marks = scopes
        .iter()
        .flat_map(|scope| [ENDPOINTS_LOST, ENDPOINTS_RESTORED].map(|reason| selected(scope, reason)))
        .flatten()
        .filter(is_concerned);
    let repairs = has_network.then(|| selected("default", NETWORK_RESTORED)).into_iter().flatten();
    let mut all: Vec<_> = marks.chain(repairs).filter_map(of_event).collect();
    if question.since.is_some() {
        let of_nodes = case.select(EVENT, "default", "involvedObject.kind=Node").iter().filter(|_| has_network);
        let events = scopes.iter().flat_map(|scope| case.each(EVENT, scope)).filter(is_concerned).chain(of_nodes);
        all.extend(
            events.filter(|it| it["type"] == "Warning" || CHANGES.contains(&it["reason"].text())).filter_map(of_event),
        );
        all.extend(changeable(case, path.as_deref(), &scopes).into_iter().flat_map(|(kind, it)| changes(kind, it)));
        let places = scopes.iter().copied().chain([connectivity::NAMESPACE]).filter(|_| has_network);
        all.extend(places.flat_map(|scope| case.peek(CHECK, scope).unwrap_or_default()).flat_map(outages));
    }
    let window = question.since.unwrap_or(RECENTLY).as_secs();
    all.retain(|it| u64::try_from(case.now.duration_since(it.time).as_secs()).unwrap_or(0) <= window);
    // Within one second, a change comes before what it brought about.
    all.sort_by(|a, b| (a.time, a.outage, &a.object, &a.what).cmp(&(b.time, b.outage, &b.object, &b.what)));
    all.dedup();
    all.split_off(all.len().saturating_sub(if question.since.is_some() { MOST_MOMENTS } else { 2 }))
}

/// A workload's pods count even when they are gone.
fn is_about(event: &Value, kind: Kind, object: &Value) -> bool {
    let (about, name) = (&event["involvedObject"], event["involvedObject"]["name"].text());
    let is_its_pod = about["kind"] == POD.name
        && kinds::WORKLOADS.contains(&kind)
        && name.rsplit_once('-').is_some_and(|it| it.0 == object.name());
    about["namespace"].text() == object.namespace()
        && (is_its_pod || (about["kind"] == kind.name && name == object.name()))
}

fn moment(time: &Value, object: &str, what: &str, outage: bool) -> Option<Moment> {
    Some(Moment { time: time.time()?, object: plain(object), what: plain(what), outage })
}

fn of_event(event: &Value) -> Option<Moment> {
    let (about, message) = (&event["involvedObject"], event["message"].text());
    let object = format!("{}/{}", about["kind"].text().to_lowercase(), about["name"].text());
    match event["reason"].text() {
        ENDPOINTS_LOST => moment(
            happened(event),
            &object,
            &format!("outage began: {}", message.split_once(": ").map_or(message, |it| it.1)),
            true,
        ),
        ENDPOINTS_RESTORED => moment(
            happened(event),
            &object,
            &format!("outage ended: served {}", message.split_once(", ").map_or(message, |it| it.1)),
            true,
        ),
        reason => moment(happened(event), &object, message, reason == NETWORK_RESTORED),
    }
}

/// The objects whose changes may matter.
fn changeable<'f>(case: &Case<'f>, path: Option<&[(Kind, &'f Value)]>, scopes: &[&str]) -> Vec<(Kind, &'f Value)> {
    let each = |kind: Kind| {
        scopes.iter().flat_map(move |scope| case.peek(kind, scope).unwrap_or_default()).map(move |it| (kind, it))
    };
    let mut all: Vec<_> = match path {
        Some(path) => path
            .iter()
            .copied()
            .filter(|(kind, it)| *kind != NODE && (*kind != POD || it.controller().is_null()))
            .collect(),
        None => kinds::WORKLOADS.into_iter().chain([SERVICE, kinds::ROUTE]).flat_map(each).collect(),
    };
    all.extend(each(NETWORK_POLICY));
    let settings = scopes
        .iter()
        .flat_map(|scope| {
            [CONFIG_MAP, kinds::SECRET].map(|kind| case.names(kind, scope).iter().map(move |it| (kind, it)))
        })
        .flatten();
    // The platform makes some for each namespace, so only their changes are news.
    all.extend(settings.filter(|(_, it)| *it.last_change() != it["metadata"]["creationTimestamp"]));
    all
}

fn changes(kind: Kind, object: &Value) -> Vec<Moment> {
    let (id, metadata) = (kind.id(object.name()), &object["metadata"]);
    let images: Vec<_> = containers(&object["spec"]["template"]["spec"]).map(|it| it["image"].text()).collect();
    if object.controller().is_object() {
        let made = format!("a new revision, with the image {}", listed(&images));
        return Vec::from_iter(
            moment(&metadata["creationTimestamp"], &id, &made, false).filter(|_| !images.is_empty()),
        );
    }
    let writes = metadata["managedFields"]
        .items()
        .iter()
        .filter(|it| it["subresource"] != "status" && it["time"] != metadata["creationTimestamp"]);
    let writes =
        writes.map(|write| moment(&write["time"], &id, &format!("changed by {}", write["manager"].text()), false));
    [moment(&metadata["creationTimestamp"], &id, "created", false)].into_iter().chain(writes).flatten().collect()
}

fn outages(check: &Value) -> Vec<Moment> {
    let (source, target) = (check["spec"]["sourcePod"].text(), check["spec"]["targetEndpoint"].text());
    let object = source.strip_prefix(connectivity::SOURCE_PREFIX).map_or_else(|| POD.id(source), |node| NODE.id(node));
    let ends = |outage: &Value| {
        [
            moment(&outage["start"], &object, &format!("outage began: {}", outage["message"].text()), true),
            moment(&outage["end"], &object, &format!("outage ended: it reaches {target} again"), true),
        ]
    };
    check["status"]["outages"].items().iter().flat_map(ends).flatten().collect()
}
