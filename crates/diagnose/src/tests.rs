//! Rules against clusters that are only lists of objects, for states that a real one is slow to reach.

use evenkeel_evidence::examination::{At, Look, Seen};
use serde_json::{Value, json};

use super::*;
use crate::facts::{Fact, Need};
use crate::kinds::{self, Kind};
use crate::object::{Json, Object};

const NOW: &str = "2030-01-01T01:00:00Z";
const LONG_AGO: &str = "2030-01-01T00:00:00Z";

#[derive(Clone, Default)]
struct Fake {
    objects: Vec<(Kind, Value)>,
    /// Any other look is unknown to the cluster.
    sights: Vec<(&'static str, At, Value)>,
    log: &'static str,
}

fn merge(base: &mut Value, more: Value) {
    match more {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(key, value)| merge(&mut base[key], value))
        }
        other => *base = other,
    }
}

fn condition(name: &str, status: &str) -> Value {
    json!({"type": name, "status": status, "lastTransitionTime": LONG_AGO, "message": "so it says"})
}

impl Fake {
    /// A node, and a Deployment's ready pod behind a Service and a Route.
    fn healthy() -> Self {
        let (labels, containers) =
            (json!({"app": "web"}), json!([{"name": "app", "image": "r/web:1", "ports": [{"containerPort": 8080}]}]));
        let owned = |kind: &str| json!({"labels": labels, "ownerReferences": [{"kind": kind, "name": "web", "uid": format!("{kind}/web"), "controller": true}]});
        let running = json!([{"name": "app", "ready": true, "state": {"running": {"startedAt": LONG_AGO}}}]);
        let status = json!({"phase": "Running", "podIP": "10.0.0.2", "conditions": [condition("Ready", "True")], "containerStatuses": running});
        let ports = json!([{"port": 80, "targetPort": 8080, "protocol": "TCP"}]);
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        Self::default()
            .with(kinds::NODE, "n1", json!({"status": {"conditions": [condition("Ready", "True")]}}))
            .with(kinds::NAMESPACE, "shop", json!({}))
            .with(kinds::DEPLOYMENT, "web", json!({"spec": {"replicas": 1, "template": template}}))
            .with(kinds::REPLICA_SET, "web", json!({"metadata": owned("Deployment"), "spec": {"replicas": 1}}))
            .with(kinds::POD, "web", json!({"metadata": owned("ReplicaSet"), "spec": {"nodeName": "n1", "restartPolicy": "Always", "containers": containers}, "status": status}))
            .with(kinds::SERVICE, "web", json!({"spec": {"clusterIP": "172.30.0.5", "selector": labels, "ports": ports}}))
            .with(kinds::SLICE, "web", json!({"metadata": {"labels": {"kubernetes.io/service-name": "web"}}, "endpoints": [{"addresses": ["10.0.0.2"]}]}))
            .with(kinds::ROUTE, "web", json!({"spec": {"host": "web.localhost", "to": {"name": "web"}}, "status": {"ingress": [{"conditions": [condition("Admitted", "True")]}]}}))
    }

    /// Adds an object, or merges `fields` into the one that is there.
    fn with(mut self, kind: Kind, name: &str, fields: Value) -> Self {
        if !self.objects.iter().any(|it| it.0 == kind && it.1.name() == name) {
            let namespace = kind.is_namespaced.then_some("shop");
            let metadata = json!({"name": name, "namespace": namespace, "uid": format!("{}/{name}", kind.name), "creationTimestamp": LONG_AGO});
            self.objects.push((kind, json!({"metadata": metadata})));
        }
        self.objects
            .iter_mut()
            .filter(|it| it.0 == kind && it.1.name() == name)
            .for_each(|it| merge(&mut it.1, fields.clone()));
        self
    }

    fn seeing(mut self, name: &'static str, at: At, sight: Value) -> Self {
        self.sights.push((name, at, sight));
        self
    }

    fn read(&self, need: &Need) -> Fact {
        match need {
            Need::List(path) | Need::Names(path) => {
                let is_in =
                    |(kind, it): &&(Kind, Value)| [kind.collection(""), kind.collection(it.namespace())].contains(path);
                Fact::List(self.objects.iter().filter(is_in).map(|it| it.1.clone()).collect())
            }
            Need::Object(path) | Need::Again(path, _) => {
                let found = self.objects.iter().find(|(kind, it)| kind.path(it.namespace(), it.name()) == *path);
                found.map_or(Fact::Absent, |it| Fact::Object(it.1.clone()))
            }
            Need::Look(Look { name, at, .. }) => {
                self.sights.iter().find(|it| it.0 == name && it.1 == *at).map_or(Fact::Absent, |it| {
                    Fact::Seen(vec![Seen {
                        node: "n1".into(),
                        sight: serde_json::from_value(it.2.clone()).unwrap(),
                        is_stale: false,
                    }])
                })
            }
            Need::Text(_) => Fact::Text(self.log.into()),
            Need::Addresses(_) => Fact::Absent,
        }
    }

    fn why(&self, subject: &str) -> Result<Report, Error> {
        let subject = if subject.is_empty() { Subject::Cluster } else { Subject::parse(subject)? };
        let question = Question {
            subject,
            namespace: "shop".into(),
            from: None,
            since: Some(std::time::Duration::from_secs(7200)),
        };
        let mut facts = Facts::default();
        for _ in 0..MOST_ROUNDS {
            let case = Case::new(&facts, NOW.parse().unwrap());
            let (outcome, wanted) = (rules::answer(&case, &question), case.wanted());
            if wanted.is_empty() {
                return outcome.map(|causes| case.into_report(&question, causes));
            }
            facts.extend(wanted.into_iter().map(|need| (need.clone(), self.read(&need))));
        }
        panic!("the rules never stop asking");
    }
}

fn crashing(log: &'static str) -> Fake {
    let ended = json!({"terminated": {"exitCode": 1, "startedAt": LONG_AGO, "finishedAt": LONG_AGO}});
    let status =
        json!({"conditions": [], "containerStatuses": [{"name": "app", "state": {"waiting": {}}, "lastState": ended}]});
    Fake { log, ..Fake::healthy().with(kinds::POD, "web", json!({"status": status})) }
}

/// With a subject, and the first cause's code and object.
type Fault = (Fake, &'static str, &'static str);

fn faults() -> Vec<Fault> {
    [on_the_path(), off_the_path()].concat()
}

fn on_the_path() -> Vec<Fault> {
    let (well, node) =
        (Fake::healthy, |more: Value| json!({"status": {"conditions": [condition("Ready", "True"), more]}}));
    let evicted = || {
        well().with(kinds::POD, "web", json!({"status": {"phase": "Failed", "reason": "Evicted", "conditions": []}}))
    };
    let unready = |status: Value| {
        well().with(kinds::POD, "web", json!({"status": {"conditions": [], "containerStatuses": status}}))
    };
    let full =
        json!({"sockets": {"listeners": [{"address": "0.0.0.0", "port": 8080, "is_udp": false, "full_with": 129}]}});
    let outside = json!({"spec": {"externalTrafficPolicy": "Local", "ports": [{"port": 80, "targetPort": 8080, "nodePort": 30080}]}});
    let open = json!({"sockets": {"listeners": [{"address": "0.0.0.0", "port": 8080, "is_udp": false}]}});
    let mut stray = well().objects.into_iter().find(|it| it.0 == kinds::POD).unwrap().1;
    stray["metadata"] = json!({"labels": {"app": "web"}});
    let visit = At::RouteVisit { secure: false, path: "/".into() };
    vec![
        (well().with(kinds::NODE, "n1", node(condition("DiskPressure", "True"))), "", "node-pressure node/n1"),
        (evicted(), "route/web", "evicted pod/web"),
        (
            evicted().with(kinds::NODE, "n1", node(condition("MemoryPressure", "True"))),
            "pod/web",
            "node-pressure node/n1",
        ),
        (unready(json!([])), "route/web", "stuck-starting pod/web"),
        (unready(json!([])).with(kinds::POD, "web", json!({"spec": {"nodeName": "n9"}})), "", "node-missing pod/web"),
        (well().with(kinds::SLICE, "web", json!({"endpoints": []})), "route/web", "endpoints-stale service/web"),
        (
            well().with(kinds::SLICE, "web", json!({"endpoints": []})).with(
                kinds::SERVICE,
                "web",
                json!({"spec": {"selector": null}}),
            ),
            "",
            "no-endpoints service/web",
        ),
        (well().with(kinds::ROUTE, "web", json!({"status": null})), "http://web.localhost/a", "no-router route/web"),
        (well().seeing("web", visit, json!({"visit": {"failure": "refused"}})), "route/web", "no-router route/web"),
        (well().seeing("web", At::PodSockets, full), "svc/web", "not-accepting pod/web"),
        (
            well().with(
                kinds::NETWORK_POLICY,
                "shut",
                json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress"]}}),
            ),
            "route/web",
            "policy-drops networkpolicy/shut",
        ),
        (
            well().with(kinds::SERVICE, "web", outside).with(
                kinds::NODE,
                "n2",
                json!({"status": {"addresses": [{"address": "192.0.2.9"}]}}),
            ),
            "192.0.2.9:30080",
            "no-local-endpoint service/web",
        ),
        (
            well().with(kinds::POD, "stray", stray).seeing("web", At::PodSockets, open).seeing(
                "stray",
                At::PodSockets,
                json!({"sockets": {}}),
            ),
            "svc/web",
            "selector-too-wide service/web",
        ),
        (crashing("getaddrinfo ENOTFOUND db:5432"), "route/web", "service-missing service/db"),
        (crashing("db:5432 is not a colour"), "route/web", "crash pod/web"),
    ]
}

fn off_the_path() -> Vec<Fault> {
    let well = Fake::healthy;
    let refused = |message: &str| {
        let failure = json!({"type": "ReplicaFailure", "status": "True", "message": message});
        well().with(kinds::REPLICA_SET, "web", json!({"spec": {"replicas": 2}, "status": {"conditions": [failure]}}))
    };
    let scaler = json!({"spec": {"scaleTargetRef": {"kind": "Deployment", "name": "wbe"}}, "status": {"conditions": [condition("AbleToScale", "False")]}});
    let deleted = json!({"metadata": {"deletionTimestamp": LONG_AGO}, "status": {"phase": "Bound"}});
    let mounting = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
    vec![
        (refused(r#"admission webhook "a.example.com" denied the request"#), "", "webhook-refuses deployment/web"),
        (refused("violates PodSecurity \"restricted\""), "", "pod-security-refuses deployment/web"),
        (refused("something new"), "svc/web", "pods-refused deployment/web"),
        (
            well().with(kinds::DEPLOYMENT, "web", json!({"metadata": {"generation": 2}})),
            "",
            "not-reconciled deployment/web",
        ),
        (
            well().with(kinds::DEPLOYMENT, "web", json!({"spec": {"paused": true}})),
            "deploy/web",
            "suspended deployment/web",
        ),
        (well().with(kinds::AUTOSCALER, "web", scaler), "", "autoscaler-fails horizontalpodautoscaler/web"),
        (
            well().with(kinds::JOB, "load", json!({"status": {"conditions": [condition("Failed", "True")]}})),
            "",
            "job-failed job/load",
        ),
        (
            well().with(kinds::CLAIM, "data", json!({"status": {"phase": "Lost"}})),
            "",
            "volume-lost persistentvolumeclaim/data",
        ),
        (
            well().with(kinds::CLAIM, "data", deleted).with(kinds::POD, "web", mounting),
            "",
            "claim-in-use persistentvolumeclaim/data",
        ),
        (
            well().with(kinds::OPERATOR, "dns", json!({"status": {"conditions": [condition("Available", "False")]}})),
            "",
            "part-failing clusteroperator/dns",
        ),
    ]
}

#[test]
fn each_fault_gives_its_cause_first_and_health_gives_none() {
    for subject in ["", "route/web", "web.localhost", "web.shop.svc:80", "172.30.0.5", "ns/shop", "node/n1"] {
        let report = Fake::healthy().why(subject).unwrap();
        assert!(report.healthy && !report.unchecked.is_empty(), "{subject}: {report:#?}");
    }
    for (fake, subject, expected) in faults() {
        let report = fake.why(subject).unwrap();
        let first = report.causes.first().map(|cause| format!("{} {}", cause.code, cause.object));
        assert_eq!((first.as_deref(), report.exit_code()), (Some(expected), 1), "{report:#?}");
        assert!(report.causes.iter().all(|it| !it.evidence.is_empty() && it.fix.lines().count() > 1), "{report:#?}");
    }
}

#[test]
fn a_silent_node_is_not_called_healthy() {
    let report =
        Fake::healthy().seeing("web", At::ServicePort(80), json!({"unanswered": "no answer"})).why("svc/web").unwrap();
    assert_eq!((report.exit_code(), &*report.unchecked[0].what), (2, "node/n1"));
}

#[test]
fn any_number_of_causes_fits_a_screen() {
    let lost =
        |fake: Fake, number| fake.with(kinds::CLAIM, &format!("data-{number}"), json!({"status": {"phase": "Lost"}}));
    let report = (0..300).fold(crashing("a line\nanother"), lost).why("").unwrap();
    let screen = report.render(Style { has_colour: false, width: 80 });
    assert!(report.causes.len() == 301 && screen.lines().count() <= 24 && screen.contains("more, which"), "{screen}");
}

fn mangle(value: &mut Value, random: &mut fastrand::Rng) {
    let odd = [
        json!(null),
        json!(i64::MAX),
        json!(i64::MIN),
        json!(""),
        json!("é\u{1b}[2J\n'"),
        json!([null]),
        json!({"a": 1}),
        json!(true),
    ];
    match value {
        _ if random.u8(..40) == 0 => *value = odd[random.usize(..odd.len())].clone(),
        Value::Object(fields) => fields.values_mut().for_each(|field| mangle(field, random)),
        other => other.items_mut().iter_mut().for_each(|item| mangle(item, random)),
    }
}

#[test]
fn no_object_makes_a_rule_panic_or_reaches_the_terminal() {
    let mut random = fastrand::Rng::with_seed(8);
    for (mut fake, subject, _) in (0..20).flat_map(|_| faults()) {
        fake.objects.iter_mut().for_each(|it| mangle(&mut it.1, &mut random));
        let shown = fake.why(subject).map_or_else(
            |error| error.to_string(),
            |it| it.render(Style { has_colour: false, width: random.usize(..100) }),
        );
        assert!(!shown.contains('\u{1b}'), "{shown}");
    }
}

#[test]
fn the_manual_lists_each_code_and_no_other() {
    let rows =
        include_str!("../../../docs/causes.md").lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let (mut listed, mut codes) =
        (Vec::from_iter(rows.map(String::from)), Vec::from_iter(Code::ALL.iter().map(Code::to_string)));
    listed.sort();
    codes.sort();
    assert_eq!(listed, codes);
}
