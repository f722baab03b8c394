use proptest::prelude::*;

use super::*;
use crate::{conform, shape_of, zero};

/// A pod and its managers.
struct Owned {
    shape: Shape,
    pod: Value,
    managers: Managers,
}

impl Owned {
    fn new() -> Self {
        let shape = shape_of("core/v1.Pod").unwrap();
        Self { pod: zero(&shape), shape, managers: Managers::default() }
    }

    fn apply(&mut self, manager: &str, config: &Value, force: bool) -> Result<(), ApplyError> {
        let mut managers = self.managers.clone();
        self.pod = managers.apply(&writer(manager, &self.shape), &self.pod, config, force, None)?;
        conform(&mut self.pod, &self.shape).unwrap();
        self.managers = Managers::from_json(&managers.to_json()).unwrap();
        Ok(())
    }

    fn update(&mut self, manager: &str, edit: impl FnOnce(&mut Value)) {
        let old = self.pod.clone();
        edit(&mut self.pod);
        self.managers.update(&writer(manager, &self.shape), &old, &self.pod);
    }

    fn names(&self) -> String {
        self.pod["spec"]["containers"].as_array().into_iter().flatten().map(|it| it["name"].as_str().unwrap()).collect()
    }
}

fn writer<'a>(manager: &'a str, shape: &'a Shape) -> Writer<'a> {
    Writer { manager, api_version: "v1", subresource: "", time: None, shape, ignored: &["status"] }
}

fn containers(names: &str, image: &str) -> Value {
    json!({"spec": {"containers": names.chars().map(|name| json!({"name": name, "image": image})).collect::<Vec<_>>()}})
}

#[test]
fn an_apply_owns_what_it_states() {
    let mut owned = Owned::new();
    let config = json!({
        "metadata": {"name": "p", "finalizers": ["f"]},
        "spec": {"containers": [{"name": "a", "args": ["x"], "ports": [{"containerPort": 80}]}]},
        "status": {"phase": "Running"},
    });
    owned.apply("one", &config, false).unwrap();
    let port = json!({r#"k:{"containerPort":80,"protocol":"TCP"}"#: {".": {}, "f:containerPort": {}}});
    let container = json!({".": {}, "f:name": {}, "f:args": {}, "f:ports": port});
    let expected = json!({
        "f:metadata": {"f:finalizers": {"v:\"f\"": {}}},
        "f:spec": {"f:containers": {r#"k:{"name":"a"}"#: container}},
    });
    assert_eq!(owned.managers.to_json()[0]["fieldsV1"], expected);
}

#[test]
fn changing_anothers_field_conflicts_unless_forced() {
    let mut owned = Owned::new();
    owned.apply("one", &containers("a", "1"), false).unwrap();
    owned.apply("two", &containers("a", "1"), false).unwrap();
    let conflict = Conflict { manager: "\"one\"".into(), path: ".spec.containers[name=\"a\"].image".into() };
    assert_eq!(owned.apply("two", &containers("a", "2"), false), Err(ApplyError::Conflicts(vec![conflict])));
    owned.apply("two", &containers("a", "2"), true).unwrap();
    assert_eq!(owned.pod["spec"]["containers"][0]["image"], "2");
    assert!(owned.apply("one", &containers("a", "1"), false).is_err());
}

#[test]
fn what_is_no_longer_stated_goes_unless_another_owns_it() {
    let mut owned = Owned::new();
    owned.apply("one", &containers("abc", "1"), false).unwrap();
    owned.apply("two", &containers("bx", "1"), false).unwrap();
    assert_eq!(owned.names(), "abcx");
    owned.update("editor", |pod| pod["spec"]["hostname"] = "h".into());
    owned.apply("one", &containers("c", "1"), false).unwrap();
    assert_eq!((owned.names().as_str(), &owned.pod["spec"]["hostname"]), ("bcx", &json!("h")));
}

#[test]
fn items_must_be_told_apart() {
    let repeated = Owned::new().apply("one", &containers("aa", "1"), false);
    assert_eq!(repeated, Err(ApplyError::RepeatedKey { path: ".spec.containers[name=\"a\"]".into() }));
    let keyless = Owned::new().apply("one", &json!({"spec": {"containers": ["a"]}}), false);
    assert_eq!(keyless, Err(ApplyError::NoKey { path: ".spec.containers".into() }));
}

#[test]
fn old_updaters_are_merged() {
    let mut owned = Owned::new();
    for number in 0..15 {
        owned.update(&format!("m{number}"), |pod| pod["metadata"]["labels"][number.to_string()] = "".into());
    }
    assert_eq!(owned.managers.0.len(), MAX_UPDATERS);
    assert_eq!(owned.managers.0.iter().map(|entry| entry.fields.paths(&mut { usize::MAX }).len()).sum::<usize>(), 16);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn applying_twice_changes_nothing(writes in proptest::collection::vec(("[xyz]", "a?b?c?|c?b?a?", "[12]"), 1..6)) {
        let mut owned = Owned::new();
        for (manager, names, image) in writes {
            let config = containers(&names, &image);
            owned.apply(&manager, &config, true).unwrap();
            let (pod, managers) = (owned.pod.clone(), owned.managers.to_json());
            owned.apply(&manager, &config, false).unwrap();
            prop_assert_eq!((&owned.pod, owned.managers.to_json()), (&pod, managers));
        }
    }
}

#[test]
fn conflicts_below_a_long_key_are_not_all_named() {
    let writer =
        |manager| Writer { manager, api_version: "v1", subresource: "", time: None, shape: &Shape::Raw, ignored: &[] };
    let object =
        |value: i32| json!({"k".repeat(100_000): Value::from_iter((0..1000).map(|it| (it.to_string(), value)))});
    let mut managers = Managers::default();
    let live = managers.apply(&writer("a"), &json!({}), &object(1), false, None).unwrap();
    let refusal = managers.apply(&writer("b"), &live, &object(2), false, None);
    assert!(matches!(refusal, Err(ApplyError::Conflicts(named)) if named.len() == 3));
}
