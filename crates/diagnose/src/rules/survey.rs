//! Looking at everything in a namespace, or in the cluster.

use serde_json::Value;

use super::service::{self, Client};
use super::{
    build, catalog, claim, deletion, drain, existing, extension, ingress, node, platform, pod, route, workload,
};
use crate::case::Case;
use crate::cause::Causes;
use crate::kinds::*;
use crate::object::{Json, Object};
use crate::text::count;
use crate::{Code, Error, Stage, Standing};

pub(super) fn cluster(case: &Case, own: &str) -> Causes {
    case.is_wide.set(true);
    let mut causes =
        tally(case, Stage::Platform, "part", case.each(OPERATOR, ""), |part| platform::of_operator(case, part));
    causes.extend(platform::of_store(case));
    causes.extend(tally(case, Stage::Node, "node", case.each(NODE, ""), |it| node::diagnose(case, it)));
    case.aside(|| {
        causes.extend(
            case.peek(VERSION, "").unwrap_or_default().iter().flat_map(|it| platform::of_version(case, it, false)),
        );
        causes.extend(case.each(API_SERVICE, "").flat_map(|api| extension::of_api(case, api)));
        let brokers = case.peek(CLUSTER_BROKER, "").unwrap_or_default();
        causes.extend(brokers.iter().flat_map(|it| catalog::diagnose(case, CLUSTER_BROKER, it)));
        for kind in [VALIDATING, MUTATING] {
            causes.extend(case.each(kind, "").flat_map(|holder| extension::of_webhooks(case, kind, holder)));
        }
        let namespaces = case.peek(NAMESPACE, "").or_else(|| case.peek(PROJECT, "")).unwrap_or_default();
        causes.extend(namespaces.iter().filter(|it| it.is_deleted()).flat_map(|it| deletion::of_namespace(case, it)));
    });
    let scopes = case.scopes(POD, own);
    if scopes != [""] {
        case.skip("other namespaces", "you may not read them");
    }
    // A user's kubeconfig may well name one in which they have no rights.
    let is_readable = |scope: &&str| scopes.len() == 1 || case.peek(POD, scope).is_some();
    [causes, contents(case, &Vec::from_iter(scopes.iter().copied().filter(is_readable)))].concat()
}

pub(super) fn namespace(case: &Case, name: &str) -> Result<Causes, Error> {
    match existing(case, NAMESPACE, "", name) {
        Ok(namespace) if namespace.is_deleted() => Ok(deletion::of_namespace(case, namespace)),
        Err(error @ Error::NotFound { .. }) => Err(error),
        _ => Ok(contents(case, &[name])),
    }
}

/// Diagnoses each of `all`, and says in one link how many of them are well.
fn tally<T>(
    case: &Case,
    stage: Stage,
    thing: &str,
    all: impl Iterator<Item = T>,
    rule: impl Fn(T) -> Causes,
) -> Causes {
    let verdicts: Vec<_> = case.aside(|| all.map(rule).collect());
    match (verdicts.len(), verdicts.iter().filter(|causes| !causes.is_empty()).count()) {
        (0, _) => {}
        (all, 0) => case.link(stage, Standing::Working, count(all, thing)),
        (all, failing) => case.link(stage, Standing::Broken, format!("{failing} of {}", count(all, thing))),
    }
    verdicts.concat()
}

fn contents<'f>(case: &Case<'f>, scopes: &[&str]) -> Causes {
    let all = |kind: Kind| Vec::from_iter(scopes.iter().flat_map(|scope| case.each(kind, scope))).into_iter();
    let mut workloads: Vec<_> = scopes.iter().flat_map(|scope| workload::all(case, scope)).collect();
    workloads.extend(all(CRON_JOB).map(|cron| (CRON_JOB, cron)));
    workloads.extend(all(POD).filter(|pod| is_bare(pod)).map(|pod| (POD, pod)));
    let of_workload = |(kind, it): (Kind, &'f Value)| {
        if kind == POD { pod::diagnose(case, it) } else { workload::diagnose(case, kind, it) }
    };
    let mut causes = tally(case, Stage::Workload, "workload", workloads.iter().copied(), of_workload);
    // What is scaled to zero rests on purpose, unless a Route leads there.
    let of_service = |it| {
        Causes::from_iter(
            service::diagnose(case, it, None, Client::Anyone).into_iter().filter(|it| it.code != Code::ScaledToZero),
        )
    };
    causes.extend(tally(case, Stage::Service, "Service", all(SERVICE).filter(|it| !it.is_deleted()), of_service));
    let routes = all(ROUTE)
        .filter(|it| it.controller()["kind"] != INGRESS.name)
        .map(|it| (ROUTE, it))
        .chain(all(INGRESS).map(|it| (INGRESS, it)));
    let of_route = |(kind, it): (Kind, &'f Value)| {
        if kind == ROUTE {
            route::diagnose(case, it, route::Request::usual(it, false))
        } else {
            ingress::diagnose(case, it, false)
        }
    };
    causes.extend(tally(case, Stage::Route, "Route", routes, of_route));
    causes.extend(tally(case, Stage::Volume, "claim", all(CLAIM), |it| claim::state(case, it)));
    case.aside(|| {
        causes.extend(all(BUILD_CONFIG).flat_map(|it| build::of_config(case, it)));
        causes.extend(all(BUILD).filter(|it| it.controller().is_null()).flat_map(|it| build::diagnose(case, it)));
        causes.extend(all(AUTOSCALER).flat_map(|it| workload::diagnose(case, AUTOSCALER, it)));
        causes.extend(scopes.iter().flat_map(|scope| catalog::in_namespace(case, scope)));
        causes.extend(all(BUDGET).flat_map(|it| drain::on_cordoned(case, it, None)));
        causes.extend(
            all(CHECK)
                .filter(|it| it.condition("Reachable")["status"] == "False")
                .flat_map(|it| platform::of_check(case, it)),
        );
        let settings = [CONFIG_MAP, SECRET]
            .into_iter()
            .flat_map(|kind| scopes.iter().flat_map(move |scope| case.names(kind, scope)).map(move |it| (kind, it)));
        let others = [SERVICE, CLAIM, ROUTE, INGRESS].into_iter().flat_map(|kind| all(kind).map(move |it| (kind, it)));
        causes.extend(
            workloads
                .iter()
                .copied()
                .chain(settings)
                .chain(others)
                .filter_map(|(kind, it)| deletion::of_object(case, kind, it)),
        );
    });
    causes
}

/// No workload or Build answers for it.
fn is_bare(pod: &Value) -> bool {
    let is_deployer = pod.labels().entries().any(|(key, _)| key.starts_with("openshift.io/deployer-pod-for"));
    !is_deployer && !WORKLOADS.iter().chain([&BUILD]).any(|kind| pod.controller()["kind"] == kind.name)
}
