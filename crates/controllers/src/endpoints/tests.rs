use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Endpoints, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Value, json};

use super::backends::Backend;
use super::slices::{self, Wanted};
use super::{Write, legacy, mirror};
use crate::testing::{at, from};

fn service(mut spec: Value) -> Service {
    spec["selector"] = json!({"app": "web"});
    from(json!({"metadata": {"name": "web", "uid": "s"}, "spec": spec}))
}

fn named_port() -> Service {
    service(json!({"ports": [{"port": 80, "targetPort": "http"}]}))
}

fn pod(number: u8, port: i32, ready: bool, terminating: bool) -> Pod {
    from(json!({
        "metadata": {"uid": number.to_string(), "labels": {"app": "web"}, "deletionTimestamp": terminating.then(|| at(1))},
        "spec": {"hostname": "h", "subdomain": "web", "containers": [{"ports": [{"name": "http", "containerPort": port}]}]},
        "status": {"podIP": format!("10.0.0.{number}"), "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]},
    }))
}

fn backends<'a>(service: &Service, pods: impl IntoIterator<Item = &'a Pod>) -> Vec<Backend> {
    pods.into_iter().filter_map(|pod| Backend::of(service, pod)).collect()
}

/// Applies the plan to `stored`, and returns the number of writes.
fn store(wanted: Option<Wanted>, stored: &mut Vec<EndpointSlice>) -> usize {
    let writes = slices::plan(wanted, &stored.iter().collect::<Vec<_>>());
    let count = writes.len();
    for write in writes {
        match write {
            Write::Create(mut slice) => {
                let mut names = (0..).map(|number: u32| Some(number.to_string()));
                slice.metadata.name = names.find(|name| stored.iter().all(|it| it.metadata.name != *name)).unwrap();
                stored.push(slice);
            }
            Write::Replace(slice) => {
                *stored.iter_mut().find(|it| it.metadata.name == slice.metadata.name).unwrap() = slice.clone()
            }
            Write::Delete(meta) => stored.retain(|it| it.metadata.name != meta.name),
        }
    }
    count
}

fn publish(service: &Service, backends: &[Backend], stored: &mut Vec<EndpointSlice>) -> usize {
    store(Some(slices::of_service(service, backends, &|_| None)), stored)
}

fn endpoints(service: &Service, backends: &[Backend]) -> Endpoints {
    let Some(Write::Create(made)) = legacy::plan(service, backends, None) else { panic!("nothing made") };
    assert!(legacy::plan(service, backends, Some(&made)).is_none());
    made
}

#[test]
fn readiness_and_termination() {
    for (publish_unready, serving, terminating, ready, list) in [
        (false, true, false, true, Some("addresses")),
        (false, false, false, false, Some("notReadyAddresses")),
        (false, true, true, false, None),
        (true, false, true, true, Some("addresses")),
    ] {
        let service = service(json!({"ports": [{"port": 80}], "publishNotReadyAddresses": publish_unready}));
        let (backends, mut stored) = (backends(&service, &[pod(1, 1, serving, terminating)]), Vec::new());
        publish(&service, &backends, &mut stored);
        assert_eq!(
            json!(stored[0].endpoints[0].conditions),
            json!({"ready": ready, "serving": serving, "terminating": terminating})
        );
        let subset = &json!(endpoints(&service, &backends))["subsets"][0];
        assert_eq!(["addresses", "notReadyAddresses"].into_iter().find(|list| subset[list].is_array()), list);
    }
}

#[test]
fn ports_resolve_for_each_pod_and_a_headless_service_needs_none() {
    let pods = [pod(1, 8080, true, false), pod(2, 9090, true, false)];
    let ports = |service: Service| -> Vec<_> {
        let subsets = endpoints(&service, &backends(&service, &pods)).subsets.unwrap_or_default();
        subsets.iter().map(|subset| subset.ports.as_ref().map(|ports| ports[0].port)).collect()
    };
    assert_eq!(ports(named_port()), [Some(8080), Some(9090)]);
    assert_eq!(ports(service(json!({"ports": [{"port": 80, "targetPort": "http", "protocol": "UDP"}]}))), []);
    let headless = service(json!({"clusterIP": "None"}));
    let made = json!(endpoints(&headless, &backends(&headless, &pods)));
    assert_eq!(made["metadata"]["labels"]["service.kubernetes.io/headless"], "");
    assert_eq!(made["subsets"][0]["addresses"][1]["hostname"], "h");
}

#[test]
fn slices_hold_each_pod_once_and_one_change_is_one_write() {
    let service = named_port();
    for seed in 0..5 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut stored = Vec::new();
        for size in [255, 0, 1, 230, 40, 255] {
            let chosen: Vec<_> = (0..size).filter(|_| size == 1 || random.u8(..9) > 0).collect();
            let pods: Vec<_> =
                chosen.iter().map(|&number| pod(number, 80 + random.i32(0..9) / 8, true, false)).collect();
            let mut backends = backends(&service, &pods);
            publish(&service, &backends, &mut stored);
            let held = |slice: &EndpointSlice| {
                slice
                    .endpoints
                    .iter()
                    .map(|it| (it.addresses[0].clone(), slice.ports.as_ref().unwrap()[0].port.unwrap()))
                    .collect::<Vec<_>>()
            };
            let found: Vec<_> = stored.iter().flat_map(held).collect();
            let expected: BTreeSet<_> =
                backends.iter().map(|it| (it.addresses[0].to_string(), it.ports[0].number)).collect();
            assert_eq!((found.len(), BTreeSet::from_iter(found)), (pods.len(), expected), "seed {seed}");
            assert!(if size == 0 {
                stored.len() == 1
            } else {
                stored.iter().all(|it| (1..=100).contains(&it.endpoints.len()))
            });
            assert_eq!(publish(&service, &backends, &mut stored), 0, "seed {seed}");
            if size > 0 {
                backends.remove(random.usize(..backends.len()));
                assert_eq!(publish(&service, &backends, &mut stored), 1, "seed {seed}");
            }
        }
    }
}

#[test]
fn mirrors_follow_endpoints_and_spare_other_managers() {
    let subset = json!({"addresses": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}], "notReadyAddresses": [{"ip": "10.0.0.2"}], "ports": [{"port": 5432}]});
    let mut source: Endpoints = from(json!({"metadata": {"name": "db", "uid": "e"}, "subsets": [subset]}));
    let mut stored = vec![from(json!({"metadata": {"name": "foreign"}, "addressType": "IPv4"}))];
    assert_eq!(store(mirror::of_endpoints(&source, &[], "10.0.0.0/24".parse().unwrap()), &mut stored), 2);
    assert_eq!(json!(stored[1].endpoints[1]), json!({"addresses": ["10.0.0.2"], "conditions": {"ready": false}}));
    assert_eq!(stored[2].address_type, "IPv6");
    source.metadata.labels = from(json!({"endpointslice.kubernetes.io/skip-mirror": "true"}));
    store(mirror::of_endpoints(&source, &[], "10.0.0.0/24".parse().unwrap()), &mut stored);
    assert_eq!(stored.len(), 1);
    assert!(legacy::withdraw(&source).is_none());
}

#[test]
fn a_pods_address_is_mirrored_only_while_a_pod_of_the_project_holds_it() {
    let of_pod = |ip: &str, namespace: &str| json!({"ip": ip, "targetRef": {"kind": "Pod", "namespace": namespace}});
    let (running, mut ended) = (pod(1, 80, true, false), pod(2, 80, false, false));
    ended.status.as_mut().unwrap().phase = Some("Failed".into());
    let pods = [running, ended].map(std::sync::Arc::new);
    for (address, expected) in [
        (of_pod("10.0.0.1", "shop"), 1),
        (of_pod("10.0.0.2", "shop"), 0),
        (of_pod("10.0.0.3", "shop"), 0),
        // An administrator wrote these, or they aren't this cluster's.
        (of_pod("10.0.0.3", "other"), 1),
        (json!({"ip": "10.0.0.3"}), 1),
        (of_pod("192.0.2.9", "shop"), 1),
    ] {
        let metadata = json!({"namespace": "shop", "name": "web", "uid": "e"});
        let source = from(json!({"metadata": metadata, "subsets": [{"addresses": [address]}]}));
        let mut stored = Vec::new();
        store(mirror::of_endpoints(&source, &pods, "10.0.0.0/24".parse().unwrap()), &mut stored);
        assert_eq!(stored.len(), expected, "{address}");
    }
}
