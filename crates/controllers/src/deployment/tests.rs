use evenkeel_cluster::selector::annotation;
use serde_json::{Value, json};

use super::goal::Goal;
use super::simulation::{World, image};
use crate::pods::is_active;
use crate::replica_set::plan as sets;
use crate::testing::{at, from};

fn rolling(replicas: i32, surge: Value, unavailable: Value) -> Value {
    json!({"replicas": replicas, "strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}})
}

fn deploy(world: &mut World, image: &str) {
    world.set_image(image);
    world.settle();
}

#[test]
fn surge_rounds_up_and_unavailability_down() {
    for (spec, expected) in [
        (json!({"replicas": 10}), (3, 2)),
        (json!({"replicas": 1}), (1, 0)),
        (rolling(3, json!(0), json!("10%")), (0, 1)),
        (rolling(3, json!("200%"), json!(9)), (6, 3)),
        (rolling(i32::MAX, json!("2147483647%"), json!(0)), (i32::MAX.into(), 0)),
        (json!({"replicas": 4, "strategy": {"type": "Recreate"}}), (0, 0)),
    ] {
        let goal = Goal::of(&from(spec.clone()));
        assert_eq!((goal.surge, goal.unavailable), expected, "{spec}");
    }
}

/// Runs one actor, or changes the image, or lets a second pass.
fn random_step(world: &mut World, random: &mut fastrand::Rng) {
    match random.u8(..40) {
        0 => world.set_image(random.choice(["v1", "v2", "v3", "bad"]).unwrap()),
        1..4 => world.second += 1,
        4..14 => world.run_deployment(random.usize(1..4)),
        14..26 => world.run_set(random.usize(..=world.sets.len())),
        _ => world.run_pod(random.usize(..=world.pods.len())),
    }
}

fn assert_converges(world: &mut World, seed: u64) {
    deploy(world, "last");
    let replicas = usize::try_from(world.spec().replicas.unwrap()).unwrap();
    assert_eq!(world.pods.iter().map(image).collect::<Vec<_>>(), vec!["last"; replicas], "seed {seed}");
    assert_eq!(world.reason("Progressing"), "NewReplicaSetAvailable", "seed {seed}");
}

#[test]
fn a_rolling_update_keeps_its_bounds_in_any_order_of_events() {
    for seed in 0..100 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut spec = rolling(random.i32(1..8), json!(random.i32(0..3)), json!(random.i32(0..3)));
        spec["minReadySeconds"] = random.i32(0..3).into();
        let world = &mut World::new(spec);
        let goal = Goal::of(world.spec());
        for _ in 0..300 {
            random_step(world, random);
            let active: Vec<_> = world.pods.iter().filter(|pod| is_active(pod)).collect();
            let truth = sets::status(&world.sets[0], &active, None, at(world.second));
            assert!(i64::from(truth.replicas) <= goal.most(), "seed {seed}: too many pods");
            assert!(i64::from(truth.available_replicas.unwrap_or(0)) >= goal.least_available(), "seed {seed}: too few");
        }
        assert_converges(world, seed);
    }
}

#[test]
fn recreate_never_runs_two_versions() {
    for seed in 0..50 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let world = &mut World::new(json!({"replicas": 3, "strategy": {"type": "Recreate"}}));
        for step in 0..300 {
            if step % 50 == 0 {
                world.spec().replicas = Some(random.i32(0..4));
            }
            random_step(world, random);
            assert!(world.pods.iter().all(|pod| image(pod) == image(&world.pods[0])), "seed {seed}");
        }
        assert_converges(world, seed);
    }
}

#[test]
fn any_mix_of_scaling_pausing_and_updating_converges() {
    for seed in 0..50 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let world = &mut World::new(json!({"replicas": 4, "revisionHistoryLimit": 1}));
        for _ in 0..10 {
            (world.spec().replicas, world.spec().paused) = (Some(random.i32(0..9)), Some(random.u8(..4) == 0));
            (0..30).for_each(|_| random_step(world, random));
        }
        world.spec().paused = None;
        assert_converges(world, seed);
        assert_eq!(world.sets.len(), 2, "seed {seed}");
    }
}

#[test]
fn a_stuck_rollout_scales_in_proportion_times_out_and_is_undone() {
    let world = &mut World::new(rolling(10, json!(3), json!(2)));
    deploy(world, "bad");
    assert_eq!(world.sizes(), [(1, 8), (2, 5)]);
    world.spec().replicas = Some(15);
    world.run_deployment(usize::MAX);
    assert_eq!(world.sizes(), [(1, 11), (2, 7)]);
    world.settle();
    assert_eq!(world.reason("Progressing"), "ReplicaSetUpdated");
    world.second += 600;
    world.settle();
    assert_eq!(
        (world.reason("Progressing"), world.reason("Available")),
        ("ProgressDeadlineExceeded", "MinimumReplicasUnavailable")
    );
    world.set_image("v1");
    world.run_deployment(usize::MAX);
    assert_eq!(world.reason("Progressing"), "FoundNewReplicaSet");
    world.settle();
    assert_eq!(world.sizes(), [(3, 15), (2, 0)]);
    assert_eq!(annotation(&world.sets[0].metadata, "deployment.kubernetes.io/revision-history"), Some("1"));
}

#[test]
fn a_pause_holds_the_template_and_the_deadline_but_not_the_scale() {
    let world = &mut World::new(json!({"replicas": 2}));
    (world.spec().paused, world.spec().replicas) = (Some(true), Some(3));
    deploy(world, "v2");
    world.second += 9000;
    world.settle();
    assert_eq!((world.sizes(), world.reason("Progressing")), (vec![(1, 3)], "DeploymentPaused"));
    world.spec().paused = None;
    world.settle();
    assert_eq!((world.sizes(), world.reason("Progressing")), (vec![(1, 0), (2, 3)], "NewReplicaSetAvailable"));
}

#[test]
fn history_keeps_the_latest_revisions_with_their_causes() {
    let world = &mut World::new(json!({"replicas": 1, "revisionHistoryLimit": 1}));
    for image in ["v2", "v3"] {
        world.deployment.metadata.annotations = from(json!({"kubernetes.io/change-cause": image}));
        deploy(world, image);
    }
    assert_eq!(world.sizes(), [(2, 0), (3, 1)]);
    assert_eq!(annotation(&world.sets[0].metadata, "kubernetes.io/change-cause"), Some("v2"));
}

#[test]
fn a_name_that_is_taken_raises_the_collision_count() {
    let world = &mut World::new(json!({"replicas": 1}));
    world.sets[0].metadata.owner_references = None;
    world.settle();
    assert_eq!((world.sets.len(), world.deployment.status.as_ref().unwrap().collision_count), (2, Some(1)));
}
