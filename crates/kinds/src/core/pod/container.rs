//! Validation of a pod's containers.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{env, probe, resources, security};
use crate::check::{At, Problem, Unique, names};
use crate::core::PROTOCOLS;
use crate::json::Json;

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// The pod's volumes, by name.
type Volumes<'v> = HashMap<&'v str, &'v Value>;

pub(super) fn validate_all(spec: &At) {
    let volumes: Volumes = spec["volumes"].items().iter().map(|volume| (volume["name"].text(), volume)).collect();
    spec.get("containers").need();
    let (mut container_names, mut host_ports) = (Unique::default(), HashSet::new());
    for container in spec.each("containers") {
        common(&container, spec, &volumes, &mut container_names);
        container.get("restartPolicy").absent("may be set only for init containers");
        host_ports_differ(&container, &mut host_ports);
        if spec["hostNetwork"] == true {
            for port in
                container.each("ports").filter(|it| !it["hostPort"].is_null() && it["hostPort"] != it["containerPort"])
            {
                port.get("hostPort").invalid("must match `containerPort` when `hostNetwork` is true");
            }
        }
    }
    for container in spec.each("initContainers") {
        common(&container, spec, &volumes, &mut container_names);
        // Init containers run one at a time, so they can't compete with each other for a port.
        host_ports_differ(&container, &mut HashSet::new());
        if container["restartPolicy"] != "Always" {
            for field in PROBES.iter().chain(&["lifecycle"]) {
                container.get(field).absent("may be set for an init container only with restartPolicy Always");
            }
        }
    }
    for container in spec.each("ephemeralContainers") {
        common(&container, spec, &volumes, &mut container_names);
        ephemeral(&container, spec);
    }
}

fn common(container: &At, spec: &At, volumes: &Volumes, container_names: &mut Unique) {
    container.get("name").must(names::label);
    container_names.add(&container.get("name"));
    container.get("image").need();
    container.get("terminationMessagePolicy").must_be(&["File", "FallbackToLogsOnError"]);
    container.get("imagePullPolicy").must_be(&["Always", "IfNotPresent", "Never"]);
    ports(container);
    env::validate(container);
    mounts(container, volumes);
    devices(container, volumes);
    resources::validate(&container.get("resources"), spec);
    resize_policy(container, spec);
    security::container(&container.get("securityContext"), spec);
    for name in PROBES {
        container.some(name).inspect(|it| probe::validate(it, name == "readinessProbe"));
    }
    for hook in ["lifecycle.postStart", "lifecycle.preStop"].iter().filter_map(|path| container.some(path)) {
        probe::hook(&hook, spec["terminationGracePeriodSeconds"].int());
    }
}

fn ephemeral(container: &At, spec: &At) {
    for field in PROBES.iter().chain(&["lifecycle", "ports", "resizePolicy", "restartPolicy"]) {
        container.get(field).absent("can't be set for an ephemeral container");
    }
    if !container["resources"].is_blank() {
        container.get("resources").forbidden("can't be set for an ephemeral container");
    }
    for mount in container.each("volumeMounts") {
        ["subPath", "subPathExpr"]
            .iter()
            .for_each(|it| mount.get(it).absent("can't be set for an ephemeral container"));
    }
    let mut others = spec["containers"].items().iter().chain(spec["initContainers"].items());
    if let Some(target) = container.some("targetContainerName").filter(|it| !others.any(|other| other["name"] == **it))
    {
        target.report(Problem::NotFound(target.value().clone()), "");
    }
}

fn ports(container: &At) {
    let mut seen = Unique::default();
    for port in container.each("ports") {
        if let Some(name) = port.some("name") {
            name.check(names::port_name);
            seen.add(&name);
        }
        match port.get("containerPort") {
            number if number.int() == 0 => number.required(""),
            number => number.port(),
        }
        port.get("hostPort").port();
        port.get("protocol").must_be(PROTOCOLS);
    }
}

fn host_ports_differ(container: &At, seen: &mut HashSet<String>) {
    for port in container.each("ports").filter(|port| !port["hostPort"].is_null()) {
        let binding = format!("{}/{}/{}", port["protocol"].text(), port["hostIP"].text(), port["hostPort"]);
        if !seen.insert(binding.clone()) {
            port.get("hostPort").report(Problem::Duplicate(binding.into()), "");
        }
    }
}

/// The volume that `name` refers to.
fn find_volume<'v>(name: &At, volumes: &Volumes<'v>) -> Option<&'v Value> {
    let found = volumes.get(name.str()).copied();
    if name.need().is_some() && found.is_none() {
        name.report(Problem::NotFound(name.value().clone()), "the pod has no volume of this name");
    }
    found
}

fn mounts(container: &At, volumes: &Volumes) {
    let (mounts, mut paths) = (container.get("volumeMounts"), HashSet::new());
    for mount in mounts.clone().list() {
        find_volume(&mount.get("name"), volumes);
        let path = mount.get("mountPath");
        if path.need().is_some() && !paths.insert(path.str()) {
            path.invalid("must be unique");
        }
        // These faults are known by the list's path, without the item's index.
        let unindexed = mounts.holding(mount.value());
        unindexed.get("subPath").check(names::relative_path);
        unindexed.get("subPathExpr").check(names::relative_path);
        if !mount["subPath"].is_null() {
            mount.some("subPathExpr").inspect(|it| it.invalid("may not be set together with `subPath`"));
        }
        let (propagation, recursive) = (unindexed.get("mountPropagation"), unindexed.get("recursiveReadOnly"));
        propagation.one_of(&["Bidirectional", "HostToContainer", "None"]);
        if propagation.str() == "Bidirectional" && container["securityContext"]["privileged"] != true {
            propagation.forbidden("Bidirectional is available only to privileged containers");
        }
        recursive.one_of(&["Disabled", "IfPossible", "Enabled"]);
        let is_private_read_only = mount["readOnly"] == true && matches!(propagation.str(), "" | "None");
        if matches!(recursive.str(), "IfPossible" | "Enabled") && !is_private_read_only {
            recursive.forbidden("needs `readOnly` to be true, and no mount propagation");
        }
    }
}

fn devices(container: &At, volumes: &Volumes) {
    let (mut volume_names, mut paths) = (HashSet::new(), HashSet::new());
    for mount in container.each("volumeMounts") {
        volume_names.insert(mount.get("name").str());
        paths.insert(mount.get("mountPath").str());
    }
    for device in container.each("volumeDevices") {
        let (name, path) = (device.get("name"), device.get("devicePath"));
        if find_volume(&name, volumes)
            .is_some_and(|it| it["persistentVolumeClaim"].is_null() && it["ephemeral"].is_null())
        {
            name.invalid("a block device must come from a persistentVolumeClaim or ephemeral volume");
        }
        path.must(names::no_backsteps);
        for (field, seen) in [(name, &mut volume_names), (path, &mut paths)] {
            if !seen.insert(field.str()) {
                field.invalid("must be unique among the container's volumeMounts and volumeDevices");
            }
        }
    }
}

fn resize_policy(container: &At, spec: &At) {
    let (policies, mut seen) = (container.get("resizePolicy"), HashSet::new());
    for policy in policies.clone().list() {
        let [resource, restart] = ["resourceName", "restartPolicy"].map(|it| policies.holding(&policy.value()[it]));
        if !seen.insert(resource.str()) {
            policy.duplicate();
        }
        resource.must_be(&["cpu", "memory"]);
        restart.must_be(&["NotRequired", "RestartContainer"]);
        if spec["restartPolicy"] == "Never" && restart.str() != "NotRequired" {
            restart.invalid("must be NotRequired when the pod's `restartPolicy` is Never");
        }
    }
}
