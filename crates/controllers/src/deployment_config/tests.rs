//! Plans against a small model of the API, of the ReplicationControllers' controller and of the nodes.

use evenkeel_kinds::openshift::deployment_config::rollout::{self, CANCELLED, PHASE, STORY};
use evenkeel_schema::patch::merge;
use serde_json::Value;

use super::*;
use crate::testing::{at, from};

/// A pod becomes available in the tick after it is made, unless its image is `broken`, and takes a tick to stop.
/// A hook ends as its command says.
struct World {
    config: Value,
    controllers: Vec<Value>,
    hooks: Vec<Value>,
    /// For each terminating pod, the UID of its controller.
    stopping: Vec<Value>,
    hooks_run: usize,
    second: i64,
}

fn hook(policy: &str, ending: &str) -> Value {
    json!({"failurePolicy": policy, "execNewPod": {"containerName": "a", "command": [ending]}})
}

fn image(name: &str) -> Value {
    json!({"template": {"spec": {"containers": [{"name": "a", "image": name}]}}})
}

impl World {
    /// With its first version rolled out, if that can be.
    fn new(replicas: i64, strategy: Value) -> Self {
        let defaults = json!({
            "type": "Rolling", "activeDeadlineSeconds": 500, "recreateParams": {"timeoutSeconds": 30},
            "rollingParams": {"timeoutSeconds": 30, "updatePeriodSeconds": 1, "maxSurge": 1, "maxUnavailable": 0},
        });
        let spec = json!({
            "replicas": replicas, "strategy": defaults, "revisionHistoryLimit": 10,
            "triggers": [{"type": "ConfigChange"}],
        });
        let config = json!({"metadata": {"name": "web", "namespace": "n", "uid": "u"}, "spec": spec});
        let (controllers, hooks, stopping) = Default::default();
        let mut world = Self { config, controllers, hooks, stopping, hooks_run: 0, second: 0 };
        world.edit(image("one")).run(60).edit(json!({"strategy": strategy}));
        world
    }

    fn edit(&mut self, spec: Value) -> &mut Self {
        merge(&mut self.config["spec"], &spec);
        self
    }

    fn annotate(&mut self, index: usize, annotations: Value) -> &mut Self {
        merge(&mut self.controllers[index]["metadata"]["annotations"], &annotations);
        self
    }

    fn run(&mut self, seconds: i64) -> &mut Self {
        self.run_checking(seconds, |_| {})
    }

    fn run_checking(&mut self, seconds: i64, check: impl Fn(&Self)) -> &mut Self {
        for _ in 0..seconds {
            // A controller may look any number of times before the world moves.
            (0..3).for_each(|_| self.reconcile());
            self.tick();
            check(self);
        }
        self
    }

    fn reconcile(&mut self) {
        let running = self.controllers.iter().filter(|it| it["status"]["replicas"].int() > 0);
        let owners = running.map(|it| &it["metadata"]["uid"]).chain(&self.stopping);
        let replicas = owners.map(|uid| json!({"metadata": {"ownerReferences": [{"uid": uid, "controller": true}]}}));
        let pods: Vec<Pod> = replicas.chain(self.hooks.clone()).map(from).collect();
        let controllers: Vec<ReplicationController> = from(json!(self.controllers));
        let (controllers, pods) = (Vec::from_iter(&controllers), Vec::from_iter(&pods));
        let plan = plan::plan(&from(self.config.clone()), &controllers, &pods, at(self.second));
        self.config["status"] = json!(plan.status);
        for action in plan.actions {
            let is = |name: &Option<String>, object: &Value| object["metadata"]["name"] == json!(name);
            match action {
                Action::Create(mut controller) => {
                    controller["metadata"]["uid"] = controller["metadata"]["name"].clone();
                    self.controllers.push(controller);
                }
                Action::Update(old, patch) => {
                    merge(self.controllers.iter_mut().find(|it| is(&old.metadata.name, it)).unwrap(), &patch);
                }
                Action::Delete(old) => self.controllers.retain(|it| !is(&old.metadata.name, it)),
                Action::StartHook(pod) => {
                    self.hooks_run += 1;
                    self.hooks.push(pod);
                }
                Action::StopHook(pod) => self.hooks.retain(|it| !is(&pod.metadata.name, it)),
            }
        }
    }

    fn tick(&mut self) {
        self.second += 1;
        self.stopping.clear();
        for controller in &mut self.controllers {
            let (wanted, present) = (controller["spec"]["replicas"].int(), controller["status"]["replicas"].int());
            let works = controller["spec"]["template"]["spec"]["containers"][0]["image"] != "broken";
            self.stopping.extend((present > wanted).then(|| controller["metadata"]["uid"].clone()));
            let available = if works { wanted.min(present) } else { 0 };
            controller["status"] = json!({"replicas": wanted, "availableReplicas": available});
        }
        for pod in &mut self.hooks {
            pod["status"] = json!({"phase": pod["spec"]["containers"][0]["command"][0]});
        }
    }

    fn total(&self, field: &str) -> i64 {
        self.controllers.iter().map(|it| it["status"][field].int()).sum()
    }

    /// Each rollout's name, phase and replicas, then the reason of `Progressing`.
    fn summary(&self) -> String {
        let rollouts = self.controllers.iter().map(|it| {
            let (name, phase) = (it["metadata"]["name"].text(), it["metadata"]["annotations"][PHASE].text());
            format!("{name} {phase} {}, ", it["spec"]["replicas"])
        });
        let status: Status = from(self.config["status"].clone());
        rollouts.chain(status.progress().map(|it| it.reason.clone())).collect()
    }

    fn story(&self) -> Vec<&str> {
        let story = self.controllers.last().unwrap()["metadata"]["annotations"][STORY].text();
        rollout::lines(story).map(|(_, line)| line).collect()
    }
}

#[test]
fn a_rolling_rollout_tells_its_story() {
    let hooks = json!({"pre": hook("Abort", "Succeeded"), "post": hook("Ignore", "Failed")});
    let mut world = World::new(2, json!({"rollingParams": hooks}));
    assert_eq!(world.story(), ["--> Scaling web-1 to 2", "--> Success"]);
    world.edit(image("two")).run(20);
    let expected = [
        "--> pre: Running hook pod ...",
        "--> pre: Success",
        "--> Scaling up web-2 from 0 to 2, scaling down web-1 from 2 to 0 (keep 2 pods available, don't exceed 3 pods)",
        "    Scaling web-2 up to 1",
        "    Scaling web-1 down to 1",
        "    Scaling web-2 up to 2",
        "    Scaling web-1 down to 0",
        "--> post: Running hook pod ...",
        "--> post: Failed, which its policy ignores: pod web-2-hook-post failed",
        "--> Success",
    ];
    assert_eq!((world.story(), world.hooks_run), (expected.into(), 2));
    assert_eq!(world.summary(), "web-1 Complete 0, web-2 Complete 2, NewReplicationControllerAvailable");
}

#[test]
fn recreating_never_runs_two_versions_even_on_the_way_back() {
    let hooks = json!({"mid": hook("Abort", "Succeeded"), "post": hook("Abort", "Failed")});
    let mut world = World::new(2, json!({"type": "Recreate", "recreateParams": hooks}));
    world.edit(image("two")).run_checking(20, |world| {
        assert!(world.stopping.is_empty() || world.total("replicas") == 0, "{}", world.summary());
        assert!(world.total("replicas") <= 2);
    });
    let expected = [
        "--> Scaling web-1 down to zero",
        "--> mid: Running hook pod ...",
        "--> mid: Success",
        "--> Scaling web-2 to 2",
        "--> post: Running hook pod ...",
        "error: post hook failed: pod web-2-hook-post failed",
    ];
    assert_eq!(world.story(), expected);
    assert_eq!(world.summary(), "web-1 Complete 2, web-2 Failed 0, ProgressDeadlineExceeded");
}

#[test]
fn a_rollout_that_stalls_fails_at_its_limit() {
    let hanging = json!({"rollingParams": {"pre": hook("Retry", "Running")}});
    for (strategy, limit, why) in [
        (json!({}), 30, "error: no further pod of web-2 became available within 30 seconds"),
        (hanging, 500, "error: it ran for longer than 500 seconds"),
    ] {
        let mut world = World::new(1, strategy);
        assert!(world.edit(image("broken")).run(limit).summary().ends_with(status::UPDATING));
        assert_eq!(world.run(2).summary(), "web-1 Complete 1, web-2 Failed 0, ProgressDeadlineExceeded");
        assert_eq!((world.story().pop(), world.hooks.len()), (Some(why), 0));
    }
}

#[test]
fn a_cancelled_rollout_can_be_tried_again_and_a_lost_hook_is_not_repeated() {
    let mut world = World::new(1, json!({"rollingParams": {"pre": hook("Abort", "Running")}}));
    world.edit(image("two")).run(3).annotate(1, json!({CANCELLED: "true"})).run(3);
    assert_eq!(
        (world.summary().as_str(), world.hooks.len()),
        ("web-1 Complete 1, web-2 Failed 0, RolloutCancelled", 0)
    );
    world.annotate(1, json!({CANCELLED: null, PHASE: "New"})).run(3).hooks.clear();
    let expected = ["--> pre: Running hook pod ...", "error: pre hook failed: pod web-2-hook-pre was deleted"];
    assert_eq!(world.run(3).story(), expected);
    assert_eq!(world.hooks_run, 2);
}

#[test]
fn what_starts_a_rollout_and_what_holds_it() {
    let on_image = json!({"type": "ImageChange", "imageChangeParams": {"from": {"name": "a:b"}}});
    for (edit, expected) in [
        (json!({"triggers": [], "replicas": 3}), "web-1 Complete 3, NewReplicationControllerAvailable"),
        (json!({"paused": true, "replicas": 3}), "web-1 Complete 3, DeploymentConfigPaused"),
        (json!({"triggers": [{"type": "ConfigChange"}, on_image]}), "web-1 Complete 1, WaitingForImage"),
        (json!({"test": true}), "web-1 Complete 0, web-2 Complete 0, NewReplicationControllerAvailable"),
        (json!({"revisionHistoryLimit": 0}), "web-2 Complete 1, NewReplicationControllerAvailable"),
    ] {
        assert_eq!(World::new(1, json!({})).edit(image("two")).edit(edit).run(20).summary(), expected);
    }
    let mut made_again = World::new(1, json!({}));
    made_again.edit(image("two")).run(20).config.unset("status");
    assert_eq!(made_again.run(5).summary(), "web-1 Complete 0, web-2 Complete 1, NewReplicationControllerAvailable");
}

#[test]
fn whatever_interrupts_a_rolling_rollout_its_limits_hold_and_it_ends_well() {
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (replicas, surge, unavailable) = (random.i64(1..6), random.i64(1..3), random.i64(0..2));
        let mut world =
            World::new(replicas, json!({"rollingParams": {"maxSurge": surge, "maxUnavailable": unavailable}}));
        let check = |world: &World| {
            assert!(world.total("availableReplicas") >= replicas - unavailable, "seed {seed}: {}", world.summary());
            assert!(world.total("replicas") <= replicas + surge, "seed {seed}: {}", world.summary());
        };
        for round in 0..6 {
            match random.u8(0..3) {
                0 => world.edit(image("broken")),
                1 => world.edit(image(&round.to_string())),
                _ => world.annotate(world.controllers.len() - 1, json!({CANCELLED: "true"})),
            };
            world.run_checking(random.i64(1..8), check);
        }
        let summary = world.edit(image("last")).run_checking(30, check).summary();
        assert!(
            summary.ends_with(&format!("Complete {replicas}, NewReplicationControllerAvailable")),
            "{seed}: {summary}"
        );
        assert_eq!(world.total("replicas"), replicas);
    }
}

#[test]
fn a_hook_has_its_containers_surroundings_but_is_no_replica() {
    let run =
        json!({"containerName": "b", "command": ["go"], "env": [{"name": "A", "value": "hook"}], "volumes": ["v"]});
    let mut world = World::new(1, json!({"rollingParams": {"pre": {"failurePolicy": "Retry", "execNewPod": run}}}));
    let container = json!({
        "name": "b", "image": "b:1", "env": [{"name": "A", "value": "own"}], "ports": [{"containerPort": 80}],
        "volumeMounts": [{"name": "v", "mountPath": "/v"}, {"name": "w", "mountPath": "/w"}],
    });
    let volumes = json!([{"name": "v"}, {"name": "w"}]);
    let spec = json!({"containers": [{"name": "a"}, container], "volumes": volumes, "serviceAccountName": "robot"});
    world.edit(json!({"template": {"metadata": {"labels": {"app": "web"}}, "spec": spec}})).run(1);
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    let env = [("A", "own"), ("A", "hook"), ("OPENSHIFT_DEPLOYMENT_NAME", "web-2")].map(|it| variable(it.0, it.1));
    let (pod, lifecycle) = (&world.hooks[0], &world.hooks[0]["spec"]["containers"][0]);
    assert_eq!((&lifecycle["env"].items()[..3], &lifecycle["image"]), (&env[..], &json!("b:1")));
    assert_eq!((lifecycle["volumeMounts"].items().len(), &pod["spec"]["volumes"]), (1, &json!([{"name": "v"}])));
    assert_eq!([&pod["spec"]["restartPolicy"], &pod["spec"]["serviceAccountName"]], ["OnFailure", "robot"]);
    assert!(lifecycle["ports"].is_null() && pod["metadata"]["labels"]["app"].is_null());
}
