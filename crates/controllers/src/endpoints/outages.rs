//! Records an event when a Service loses its last ready endpoint, with what changed, and when it has one again.
//!
//! They are the timeline of `evenkeel why --since`. Each message has its time, so that none is counted into another.

use std::collections::{BTreeMap, HashMap};

use evenkeel_acknowledge::SERVICE_NAME;
use evenkeel_cluster::{Cache, Cluster, Key, Listings, conditions, now, reference, selector};
use evenkeel_evidence::{ENDPOINTS_LOST, ENDPOINTS_RESTORED};
use k8s_openapi::api::core::v1::{Pod, Service};

use super::backends;
use crate::Config;

const MOST_NAMED: usize = 3;

type Labels = BTreeMap<String, String>;

enum Standing {
    /// With its selector, and a few of the pods.
    Served(Labels, Vec<String>),
    Lost,
}

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let (listings, pods) = tokio::join!(config.arrivals.listings(cluster), cluster.cache::<Pod>());
    let (recorder, mut slices) =
        (cluster.recorder("endpoint-controller"), listings.slices.subscribe().watched("outages"));
    // An outage may have begun before this run. A Service that is made during it has none until it has been served.
    let standing =
        |service: &Service| (service.metadata.uid.clone(), served(listings, service).unwrap_or(Standing::Lost));
    let mut known: HashMap<_, _> =
        listings.services.list().iter().map(|it| (Key::of(&it.metadata), standing(it))).collect();
    loop {
        let change = slices.next().await;
        let Some(name) = change.versions().find_map(|slice| selector::label(&slice.metadata, SERVICE_NAME)) else {
            continue;
        };
        let key = Key::new(&change.key.namespace, name);
        let before = known.remove(&key);
        let Some(service) = listings.services.get(&key).filter(|it| backends::selector(it).is_some()) else { continue };
        let before = before.filter(|(uid, _)| *uid == service.metadata.uid).map(|(_, standing)| standing);
        let after = served(listings, &service).or(before.as_ref().map(|_| Standing::Lost));
        match (&before, &after) {
            (Some(Standing::Served(selector, names)), Some(Standing::Lost)) => {
                let why = what_changed(&service, selector, names, &pods);
                recorder.warning(
                    reference(&*service),
                    ENDPOINTS_LOST,
                    format!("No pod is ready since {}: {why}", now()),
                );
            }
            (Some(Standing::Lost), Some(Standing::Served(_, names))) => {
                let message = format!("Served again since {}, by {}", now(), names.join(", "));
                recorder.normal(reference(&*service), ENDPOINTS_RESTORED, message);
            }
            _ => {}
        }
        known.extend(after.map(|after| (key, (service.metadata.uid.clone(), after))));
    }
}

fn served(listings: &Listings, service: &Service) -> Option<Standing> {
    let slices = listings.slices_of(&Key::of(&service.metadata));
    let all = slices.iter().flat_map(|slice| &slice.endpoints);
    let ready = all.filter(|it| it.conditions.as_ref().is_none_or(|it| it.ready != Some(false)));
    let names: Vec<_> = ready.filter_map(|it| it.target_ref.as_ref()?.name.clone()).take(MOST_NAMED).collect();
    (!names.is_empty()).then(|| Standing::Served(backends::selector(service).cloned().unwrap_or_default(), names))
}

fn what_changed(service: &Service, before: &Labels, names: &[String], pods: &Cache<Pod>) -> String {
    let shown = |labels: &Labels| Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
    if let Some(after) = backends::selector(service).filter(|after| *after != before) {
        return format!("its selector changed from {} to {}", shown(before), shown(after));
    }
    let fate = |name: &String| {
        let pod = pods.get(&Key::new(service.metadata.namespace.clone().unwrap_or_default(), name));
        let fate = match pod.filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            None => "was deleted",
            Some(pod) if !selector::has_labels(before, &pod.metadata) => "was given other labels",
            Some(pod) if conditions::pod_is_finished(&pod) => "ended",
            Some(_) => "stopped being ready",
        };
        format!("the pod {name} {fate}")
    };
    Vec::from_iter(names.iter().map(fate)).join(", ")
}
