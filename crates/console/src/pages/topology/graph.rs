//! Arranging a project's objects in lanes, each from Routes to a Service to workloads to pods.

use std::collections::BTreeMap;

use evenkeel_diagnose::{Cause, Code, Stage};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use serde_json::Value;

/// Each kind, with its resource.
pub(super) const WORKLOADS: [(&str, &str); 6] = [
    ("Deployment", "deployments.apps"),
    ("DeploymentConfig", "deploymentconfigs.apps.openshift.io"),
    ("StatefulSet", "statefulsets.apps"),
    ("DaemonSet", "daemonsets.apps"),
    ("CronJob", "cronjobs.batch"),
    ("Job", "jobs.batch"),
];

pub(super) struct Project {
    pub(super) routes: Vec<Value>,
    pub(super) services: Vec<Value>,
    /// By [`WORKLOADS`].
    pub(super) workloads: Vec<Vec<Value>>,
    pub(super) pods: Vec<Value>,
}

#[derive(Clone)]
pub(super) struct Group<'p> {
    /// The kind, the resource and the object. `None` for pods that have no workload.
    pub(super) workload: Option<(&'static str, &'static str, &'p Value)>,
    pub(super) pods: Vec<&'p Value>,
}

#[derive(Default)]
pub(super) struct Lane<'p> {
    pub(super) routes: Vec<&'p Value>,
    /// The name, and the Service unless it is missing.
    pub(super) service: Option<(&'p str, Option<&'p Value>)>,
    pub(super) groups: Vec<Group<'p>>,
    pub(super) causes: Vec<&'p Cause>,
}

/// A link of a lane, by what it leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Link {
    Route,
    Service,
    Workload,
    Pods,
}

fn controller(object: &Value) -> Option<(&str, &str)> {
    object.controller()["kind"].as_str().zip(object.controller()["name"].as_str())
}

fn selects(service: &Value, labels: &Value) -> bool {
    evenkeel_kinds::object::selects(&service["spec"]["selector"], labels)
}

fn backends(route: &Value) -> impl Iterator<Item = &str> {
    [&route["spec"]["to"]].into_iter().chain(route["spec"]["alternateBackends"].items()).map(|it| it["name"].text())
}

impl Project {
    fn groups(&self) -> Vec<Group<'_>> {
        let all = WORKLOADS
            .iter()
            .zip(&self.workloads)
            .flat_map(|(&(kind, resource), all)| all.iter().map(move |it| (kind, resource, it)));
        let (mut groups, mut places) = (Vec::new(), BTreeMap::new());
        for (kind, resource, object) in all {
            // A CronJob stands for its Jobs.
            let place = controller(object).and_then(|owner| places.get(&owner).copied()).unwrap_or_else(|| {
                groups.push(Group { workload: Some((kind, resource, object)), pods: Vec::new() });
                groups.len() - 1
            });
            places.insert((kind, object.name()), place);
        }
        let mut others = Vec::new();
        for pod in &self.pods {
            let owner = match controller(pod) {
                Some(("Build", _)) => continue,
                // Both name what they make after themselves, with one more part.
                Some(("ReplicaSet", name)) => name.rsplit_once('-').map(|it| ("Deployment", it.0)),
                Some(("ReplicationController", name)) => name.rsplit_once('-').map(|it| ("DeploymentConfig", it.0)),
                owner => owner,
            };
            match owner.and_then(|owner| places.get(&owner)) {
                Some(place) => groups[*place].pods.push(pod),
                None => others.push(pod),
            }
        }
        groups.extend((!others.is_empty()).then_some(Group { workload: None, pods: others }));
        groups
    }

    /// Also returns the causes that belong to no lane. Lanes with a cause come first.
    pub(super) fn lanes<'p>(&'p self, causes: &'p [Cause]) -> (Vec<Lane<'p>>, Vec<&'p Cause>) {
        let mut services = BTreeMap::from_iter(self.routes.iter().flat_map(backends).map(|name| (name, None)));
        services.extend(self.services.iter().map(|it| (it.name(), Some(it))));
        let groups = self.groups();
        let mut lanes = Vec::from_iter(services.into_iter().map(|(name, service)| Lane {
            routes: self.routes.iter().filter(|route| backends(route).any(|it| it == name)).collect(),
            service: Some((name, service)),
            groups: groups.iter().filter_map(|group| group.behind(service?)).collect(),
            causes: Vec::new(),
        }));
        for mut group in groups {
            let is_served = |labels: &Value| self.services.iter().any(|it| selects(it, labels));
            let is_shown = group.workload.is_some_and(|it| is_served(&it.2["spec"]["template"]["metadata"]["labels"]));
            let had_pods = !group.pods.is_empty();
            group.pods.retain(|pod| !is_served(&pod["metadata"]["labels"]));
            if !group.pods.is_empty() || (!is_shown && !had_pods) {
                lanes.push(Lane { groups: vec![group], ..Lane::default() });
            }
        }
        let mut others = Vec::new();
        for cause in causes {
            let place = [&cause.object]
                .into_iter()
                .chain(&cause.affects)
                .find_map(|id| lanes.iter().position(|lane| lane.has(id)));
            place.map_or(&mut others, |place| &mut lanes[place].causes).push(cause);
        }
        lanes.sort_by_key(|lane| lane.causes.is_empty());
        (lanes, others)
    }
}

impl Group<'_> {
    /// With only the pods that the Service selects.
    fn behind(&self, service: &Value) -> Option<Self> {
        let pods = Vec::from_iter(self.pods.iter().copied().filter(|pod| selects(service, &pod["metadata"]["labels"])));
        let is_meant =
            self.workload.is_some_and(|it| selects(service, &it.2["spec"]["template"]["metadata"]["labels"]));
        (is_meant || !pods.is_empty()).then_some(Self { workload: self.workload, pods })
    }

    fn has(&self, kind: &str, name: &str) -> bool {
        self.workload.is_some_and(|it| it.0.eq_ignore_ascii_case(kind) && it.2.name() == name)
            || (kind == "pod" && self.pods.iter().any(|pod| pod.name() == name))
    }
}

impl Lane<'_> {
    /// `id` is as `service/web`.
    fn has(&self, id: &str) -> bool {
        match id.split_once('/').unwrap_or_default() {
            ("route", name) => self.routes.iter().any(|it| it.name() == name),
            ("service", name) => self.service.is_some_and(|it| it.0 == name),
            (kind, name) => self.groups.iter().any(|group| group.has(kind, name)),
        }
    }

    /// Whether a cause lies on this link. Of the links to pods, on that of `group`.
    pub(super) fn is_broken(&self, link: Link, group: Option<&Group>) -> bool {
        let touches = |cause: &Cause, group: &Group| {
            [&cause.object]
                .into_iter()
                .chain(&cause.affects)
                .filter_map(|id| id.split_once('/'))
                .any(|(kind, name)| group.has(kind, name))
        };
        self.causes.iter().any(|cause| {
            link_of(cause) == link && group.is_none_or(|group| self.groups.len() == 1 || touches(cause, group))
        })
    }
}

fn link_of(cause: &Cause) -> Link {
    match (cause.code, cause.code.stage()) {
        (Code::ServiceMissing | Code::ServicePortUnknown | Code::NoWeight, _) => Link::Service,
        (_, Stage::Dns | Stage::Route) => Link::Route,
        _ if cause.object.starts_with("route/") => Link::Route,
        (_, Stage::Service | Stage::Endpoints | Stage::Rules | Stage::Policy) => Link::Workload,
        _ if cause.object.starts_with("service/") => Link::Workload,
        _ => Link::Pods,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, app: &str, owner: &str) -> Value {
        let (labels, (kind, owner)) = (json!({"app": app}), owner.split_once('/').unwrap_or_default());
        let owners = json!([{"kind": kind, "name": owner, "controller": !kind.is_empty()}]);
        let spec = json!({"selector": labels, "to": {"name": app}, "template": {"metadata": {"labels": labels}}});
        json!({"metadata": {"name": name, "labels": labels, "ownerReferences": owners}, "spec": spec})
    }

    #[test]
    fn each_object_is_in_the_lane_that_leads_to_it() {
        let deployments = vec![object("web", "web", ""), object("idle", "idle", ""), object("worker", "worker", "")];
        let (cron, job) = (object("nightly", "", ""), object("nightly-1", "", "CronJob/nightly"));
        let project = Project {
            routes: vec![object("site", "web", ""), object("lost", "gone", "")],
            services: vec![object("web", "web", ""), object("typo", "wep", "")],
            workloads: vec![deployments, vec![], vec![], vec![], vec![cron], vec![job]],
            pods: vec![
                object("w1", "web", "ReplicaSet/web-abc"),
                object("stray", "web", ""),
                object("k1", "worker", "ReplicaSet/worker-abc"),
                object("n1", "", "Job/nightly-1"),
                object("b1", "", "Build/web-1"),
                object("debug", "", ""),
            ],
        };
        let names = |all: &[&Value]| Vec::from_iter(all.iter().map(|it| it.name())).join(",");
        let shown = project.lanes(&[]).0.into_iter().map(|lane| {
            let groups = lane
                .groups
                .iter()
                .map(|it| format!("{}({})", it.workload.map_or("", |it| it.2.name()), names(&it.pods)));
            format!("{}>{}>{}", names(&lane.routes), lane.service.unwrap_or_default().0, String::from_iter(groups))
        });
        let expected = [
            "lost>gone>",
            ">typo>",
            "site>web>web(w1)(stray)",
            ">>idle()",
            ">>worker(k1)",
            ">>nightly(n1)",
            ">>(debug)",
        ];
        assert_eq!(Vec::from_iter(shown), expected);
    }
}
