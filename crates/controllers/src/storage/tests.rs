//! Each case takes steps, as the runner would, until nothing changes.

use std::sync::Arc;

use evenkeel_placement::volumes::{DELETE_PREFIX, DELETED, SELECTED_NODE};

use super::*;
use crate::testing::from;

#[derive(Default)]
struct World {
    claim: Value,
    volumes: Vec<Value>,
    node: Value,
    /// The reason of the claim's last event.
    told: &'static str,
}

fn merge(object: &mut Value, patch: &Value) {
    let Some(entries) = patch.as_object() else { return object.clone_from(patch) };
    *object = object.as_object().cloned().unwrap_or_default().into();
    entries.iter().for_each(|(key, value)| merge(&mut object[key], value));
    object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
}

fn with(mut object: Value, patch: Value) -> Value {
    merge(&mut object, &patch);
    object
}

fn claim(spec: Value) -> Value {
    let usual =
        json!({"storageClassName": "", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5"}}});
    json!({"metadata": {"namespace": "n", "name": "c", "uid": "u"}, "spec": with(usual, spec)})
}

fn volume(name: &str, size: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": with(json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}), spec)})
}

impl World {
    fn settle(&mut self) -> String {
        for _ in 0..20 {
            let volumes: Vec<Arc<PersistentVolume>> = from(json!(self.volumes));
            let claim: Option<PersistentVolumeClaim> = from(self.claim.clone());
            let nodes = [from::<Arc<Node>>(with(
                json!({"metadata": {"name": "n1"}}),
                json!({"metadata": {"annotations": self.node}}),
            ))];
            let classes = [from(local::default_class())];
            let node = claim.as_ref().and_then(local::selected_node).filter(|name| *name == "n1").map(|_| &*nodes[0]);
            let for_claim = claim.iter().map(|claim| claim::plan(claim, &volumes, &classes, node));
            let mut steps = for_claim.chain(volumes.iter().map(|it| volume::plan(it, claim.as_ref(), &nodes)));
            self.told = "";
            if !steps.any(|step| self.take(step)) {
                let phase = |it: &Value| {
                    format!("{} {}", it["metadata"]["name"], it["status"]["phase"].as_str().unwrap_or("Pending"))
                };
                let all = self.claim.as_object().map(|_| &self.claim).into_iter().chain(&self.volumes);
                return all
                    .map(phase)
                    .chain([self.told.into()])
                    .collect::<Vec<_>>()
                    .join(" ")
                    .replace('"', "")
                    .trim()
                    .into();
            }
        }
        panic!("the steps don't end");
    }

    /// Whether anything changed.
    fn take(&mut self, step: Step<'_>) -> bool {
        let index = |seen: &ObjectMeta| {
            self.volumes.iter().position(|it| it["metadata"]["name"].as_str() == seen.name.as_deref()).unwrap()
        };
        match step {
            Step::Rest => return false,
            Step::Note(reason, _) | Step::Warn(reason, _) => {
                self.told = reason;
                return false;
            }
            Step::Claim(_, patch) => merge(&mut self.claim, &patch),
            Step::ClaimStatus(_, status) => merge(&mut self.claim["status"], &status),
            Step::Volume(seen, patch) => merge(Some(index(seen)).map(|it| &mut self.volumes[it]).unwrap(), &patch),
            Step::VolumeStatus(seen, status) => {
                merge(Some(index(seen)).map(|it| &mut self.volumes[it]["status"]).unwrap(), &status)
            }
            Step::CreateVolume(volume) => {
                self.volumes.push(with(volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}})))
            }
            Step::DeleteVolume(seen) => drop(self.volumes.remove(index(seen))),
            Step::Node(_, patch) => merge(&mut self.node, &patch["metadata"]["annotations"]),
        }
        true
    }
}

#[test]
fn a_claim_gets_the_smallest_volume_that_suits_it() {
    let free = |name, size| volume(name, size, json!({}));
    let held_by = |name: &str| json!({"claimRef": {"namespace": "n", "name": name}, "storageClassName": "other"});
    for (spec, volumes, expected) in [
        (json!({}), vec![free("l", "9"), free("m", "6"), free("s", "4")], "c Bound l Available m Bound s Available"),
        (json!({}), vec![free("m", "6"), volume("r", "9", held_by("c"))], "c Bound m Available r Bound"),
        (json!({}), vec![volume("r", "9", held_by("x"))], "c Pending r Available FailedBinding"),
        (json!({"accessModes": ["ReadWriteMany"]}), vec![free("m", "6")], "c Pending m Available FailedBinding"),
        (json!({"selector": {"matchLabels": {"a": "b"}}}), vec![free("m", "6")], "c Pending m Available FailedBinding"),
        (json!({"volumeName": "l"}), vec![free("l", "9"), free("m", "6")], "c Bound l Bound m Available"),
        (json!({"volumeName": "s"}), vec![free("s", "4")], "c Pending s Available VolumeMismatch"),
        (json!({"storageClassName": "absent"}), vec![], "c Pending ProvisioningFailed"),
        (json!({"storageClassName": null}), vec![], "c Pending WaitForFirstConsumer"),
    ] {
        assert_eq!(World { claim: claim(spec.clone()), volumes, ..World::default() }.settle(), expected, "{spec}");
    }
}

#[test]
fn data_that_we_did_not_make_is_never_deleted() {
    for (policy, expected) in [("Retain", "v Released"), ("Delete", "v Failed"), ("Recycle", "v Failed")] {
        let volumes = vec![volume("v", "5", json!({"persistentVolumeReclaimPolicy": policy}))];
        let mut world = World { claim: claim(json!({})), volumes, ..World::default() };
        assert_eq!(world.settle(), "c Bound v Bound");
        world.claim = with(claim(json!({})), json!({"metadata": {"uid": "namesake"}}));
        assert_eq!(world.settle(), format!("c Pending {expected} FailedBinding"));
    }
}

#[test]
fn a_local_volume_is_made_grows_and_goes_once_its_node_has_answered() {
    let on = |node: &str, spec| {
        with(
            claim(spec),
            json!({"metadata": {"annotations": {SELECTED_NODE: node}}, "spec": {"storageClassName": "local"}}),
        )
    };
    let settled = |claim| World { claim, ..World::default() }.settle();
    assert_eq!(settled(on("gone", json!({}))), "c Pending WaitForFirstConsumer");
    assert_eq!(settled(on("n1", json!({"volumeMode": "Block"}))), "c Pending ProvisioningFailed");
    let mut world = World { claim: on("n1", json!({})), ..World::default() };
    assert_eq!(world.settle(), "c Bound pvc-u Bound");
    world.claim["spec"]["resources"]["requests"]["storage"] = "8".into();
    world.settle();
    assert_eq!(world.claim["status"]["capacity"]["storage"], "8");
    assert_eq!(World { claim: world.claim.take(), ..World::default() }.settle(), "c Lost ClaimLost");
    assert_eq!(world.settle(), "pvc-u Released");
    *world.node.get_mut(format!("{DELETE_PREFIX}pvc-u")).unwrap() = DELETED.into();
    assert_eq!(world.settle(), "");
}

fn with_local_volume() -> World {
    let selected = json!({"metadata": {"annotations": {SELECTED_NODE: "n1"}}});
    let mut world = World { claim: with(claim(json!({"storageClassName": "local"})), selected), ..World::default() };
    assert_eq!(world.settle(), "c Bound pvc-u Bound");
    world
}

#[test]
fn a_volume_that_is_rescued_before_its_node_has_acted_keeps_its_data() {
    for (rescue, expected) in [
        (json!({"persistentVolumeReclaimPolicy": "Retain"}), "pvc-u Released"),
        (json!({"claimRef": null}), "pvc-u Available"),
    ] {
        let mut world = World { claim: Value::Null, ..with_local_volume() };
        world.settle();
        assert_eq!(world.node, json!({format!("{DELETE_PREFIX}pvc-u"): "asked"}));
        merge(&mut world.volumes[0]["spec"], &rescue);
        assert_eq!(world.settle(), expected);
        assert_eq!(world.node, json!({}), "{rescue}");
    }
}

#[test]
fn a_volume_that_is_deleted_before_it_is_bound_is_let_go() {
    let deleted = json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}});
    let volume: PersistentVolume = from(with(with_local_volume().volumes.remove(0), deleted));
    let step = volume::plan(&volume, Some(&from(claim(json!({})))), &[]);
    assert_eq!(step, Step::Volume(&volume.metadata, json!({"metadata": {"finalizers": []}})));
}
