use std::time::Duration;

use evenkeel_kinds::json::Json;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::orphans::is_abandoned;
use super::plan::{Recollection, plan};
use super::{FINALIZER, ending, pod, time_to_live};
use crate::pods;
use crate::testing::{at, from, merged};
use crate::workload::borrowed;

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

fn job(spec: Value, status: Value) -> Job {
    let template = json!({"spec": {"restartPolicy": "OnFailure", "containers": [{"name": "main"}]}});
    let spec = merged(json!({"parallelism": 2, "completions": 3, "template": template}), spec);
    let status = merged(json!({"startTime": at(0)}), status);
    from(json!({"metadata": {"name": "work", "uid": "job"}, "spec": spec, "status": status}))
}

/// `a` runs, and `a=3` exited with 3 at second 95. Further words: `#INDEX`, `xFAILURES`, `restarts`, `deleted`,
/// `disrupted` and `released`.
fn attempt(text: &str) -> Pod {
    let mut words = text.split(' ');
    let first = words.next().unwrap();
    let (name, code) = first.split_once('=').map_or((first, None), |(name, code)| (name, code.parse::<i32>().ok()));
    let phase = code.map_or("Running", |code| if code == 0 { "Succeeded" } else { "Failed" });
    let state = code.map(|code| json!({"terminated": {"exitCode": code, "finishedAt": at(95)}}));
    let mut pod = json!({
        "metadata": {"name": name, "uid": name, "finalizers": [FINALIZER]},
        "status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]},
    });
    for word in words {
        match word {
            "restarts" => pod["status"]["containerStatuses"][0]["restartCount"] = 2.into(),
            "deleted" => pod["metadata"]["deletionTimestamp"] = json!(at(50)),
            "disrupted" => pod["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True"}]),
            "released" => drop(pod["metadata"].unset("finalizers")),
            _ => {
                pod["metadata"]["annotations"][if word.starts_with('#') { INDEX } else { FAILURES }] = word[1..].into()
            }
        }
    }
    from(pod)
}

/// The plan at second 100, in words.
fn step(job: &Job, pods: &[&str]) -> String {
    let pods: Vec<_> = pods.iter().map(|text| attempt(text)).collect();
    let pods: Vec<_> = pods.iter().collect();
    let plan = plan((job, job.spec.as_ref().unwrap()), &pods, &mut Recollection::default(), at(100));
    let (status, mut words) = (json!(plan.status), Vec::new());
    words.extend(plan.release.iter().map(|pod| format!("release:{}", pods::name(pod))));
    words.extend(plan.delete.iter().map(|pod| format!("delete:{}", pods::name(pod))));
    for new in &plan.create {
        let notes = json!(new.metadata.annotations);
        let marked = |mark: &str, key: &str| notes[key].as_str().map(|it| format!("{mark}{it}")).unwrap_or_default();
        words.push(format!("create{}{}", marked("#", INDEX), marked("x", FAILURES)));
    }
    for field in ["succeeded", "failed", "completedIndexes", "failedIndexes"] {
        words.extend(status.get(field).filter(|it| *it != "").map(|value| format!("{field}={value}")));
    }
    words.extend(status["uncountedTerminatedPods"].entries().map(|(list, uids)| format!("{list}+{uids}")));
    words.extend(status["conditions"].items().iter().map(|it| format!("{}/{}", it["type"], it["reason"])));
    words.extend(plan.wake.map(|wake| format!("wake:{}", wake.as_secs())));
    words.join(" ").replace('"', "")
}

fn check(spec: &Value, cases: &[(Value, &[&str], &str)]) {
    for (status, pods, expected) in cases {
        assert_eq!(step(&job(spec.clone(), status.clone()), pods), *expected, "{spec} {status} {pods:?}");
    }
}

#[test]
fn pods_are_listed_then_released_then_counted() {
    let listed = json!({"succeeded": 2, "uncountedTerminatedPods": {"succeeded": ["a"]}});
    let met = "SuccessCriteriaMet/CompletionsReached";
    check(
        &json!({}),
        &[
            (json!({}), &[], "create create"),
            (json!({}), &["a=0", "b"], "release:a create succeeded+[a]"),
            (json!({"succeeded": 2}), &["a"], "succeeded=2"),
            (listed.clone(), &["a=0"], &format!("release:a succeeded=2 succeeded+[a] {met}")),
            (listed, &[], &format!("succeeded=3 {met} Complete/CompletionsReached")),
            (json!({}), &["a deleted", "b"], "release:a create failed+[a]"),
            (json!({"succeeded": 2}), &["a", "b"], "release:b delete:b succeeded=2"),
        ],
    );
    check(&json!({"podReplacementPolicy": "Failed"}), &[(json!({}), &["a deleted", "b"], "")]);
    check(&json!({"completions": null}), &[(json!({"succeeded": 1}), &["b"], "succeeded=1")]);
}

#[test]
fn failures_back_off_and_end_the_job() {
    let (target, failed) = ("FailureTarget/BackoffLimitExceeded", "Failed/BackoffLimitExceeded");
    check(
        &json!({"backoffLimit": 2}),
        &[
            (json!({}), &["a=1"], "release:a failed+[a] wake:5"),
            (json!({"failed": 2}), &["a=1 released", "b=1 released"], "failed=2 wake:15"),
            (json!({"failed": 1}), &["a=1 released", "b=0 released"], "create create failed=1"),
            (
                json!({"failed": 2}),
                &["a=1", "b"],
                &format!("release:a release:b delete:b failed=2 failed+[a,b] {target}"),
            ),
            (json!({"failed": 3}), &["b deleted released"], &format!("failed=3 {target}")),
            (json!({"failed": 3}), &[], &format!("failed=3 {target} {failed}")),
            (json!({}), &["a restarts"], &format!("release:a delete:a failed+[a] {target}")),
        ],
    );
}

#[test]
fn the_deadline_pauses_with_the_job() {
    let suspended = json!({"conditions": [{"type": "Suspended", "status": "True"}]});
    check(
        &json!({"activeDeadlineSeconds": 100, "parallelism": 1}),
        &[
            (json!({}), &["a"], "release:a delete:a failed+[a] FailureTarget/DeadlineExceeded"),
            (json!({"startTime": at(30)}), &["a"], "wake:30"),
            (suspended, &["a=1 deleted released"], "create Suspended/JobResumed wake:100"),
        ],
    );
    let paused = json!({"activeDeadlineSeconds": 1, "suspend": true});
    check(&paused, &[(json!({}), &["a"], "release:a delete:a Suspended/JobSuspended")]);
}

#[test]
fn the_first_matching_failure_rule_decides() {
    let rules = json!([
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": {"containerName": "other", "operator": "In", "values": [1]}},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [1]}},
    ]);
    check(
        &json!({"podFailurePolicy": {"rules": rules}}),
        &[
            (json!({}), &["a=2 disrupted"], "release:a wake:5"),
            (json!({}), &["a=1"], "release:a failed+[a] wake:5"),
            (json!({}), &["a=2"], "release:a failed+[a] FailureTarget/PodFailurePolicy"),
        ],
    );
}

#[test]
fn each_index_has_one_pod() {
    check(
        &json!({"completionMode": "Indexed", "completions": 2_000_000_000}),
        &[
            (json!({}), &["a=0 #0", "b #2"], "release:a create#1 succeeded=1 completedIndexes=0"),
            (json!({}), &["a #0", "b #0"], "release:b delete:b"),
            (
                json!({"completedIndexes": "0-1999999998"}),
                &[],
                "create#1999999999 succeeded=1999999999 completedIndexes=0-1999999998",
            ),
        ],
    );
    let shrunk = json!({"completionMode": "Indexed", "completions": 2});
    let outcome = "release:b delete:b succeeded=1 completedIndexes=1";
    check(&shrunk, &[(json!({"completedIndexes": "1-3"}), &["a #0", "b #4"], outcome)]);
    let rules = json!([{"succeededIndexes": "0,2"}, {"succeededIndexes": "1-5", "succeededCount": 3}]);
    let met = "SuccessCriteriaMet/SuccessPolicy";
    check(
        &json!({"completionMode": "Indexed", "completions": 6, "parallelism": 1, "successPolicy": {"rules": rules}}),
        &[
            (json!({"completedIndexes": "0,1,3"}), &["a #2"], "succeeded=3 completedIndexes=0,1,3"),
            (
                json!({"completedIndexes": "0,2"}),
                &["a #1"],
                &format!("release:a delete:a succeeded=2 completedIndexes=0,2 {met}"),
            ),
            (
                json!({"completedIndexes": "3-5"}),
                &[],
                &format!("succeeded=3 completedIndexes=3-5 {met} Complete/SuccessPolicy"),
            ),
        ],
    );
}

#[test]
fn an_index_carries_its_own_failures() {
    let rules = json!([{"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [9]}}]);
    let limits = json!({"completionMode": "Indexed", "backoffLimitPerIndex": 1, "maxFailedIndexes": 1});
    check(
        &merged(limits.clone(), json!({"podFailurePolicy": {"rules": rules}})),
        &[
            (json!({}), &["a=1 #0 x0"], "create#1x0 wake:5"),
            (json!({}), &["a=1 #0 x0", "b #0 x1", "c #1 x0"], "release:a failed+[a]"),
            (json!({}), &["a=1 #0 x1", "c #1 x0"], "release:a create#2x0 failedIndexes=0 failed+[a]"),
            (
                json!({"failedIndexes": "0"}),
                &["a=9 #1 x0"],
                "release:a failedIndexes=0,1 failed+[a] FailureTarget/MaxFailedIndexesExceeded",
            ),
            (
                json!({"failedIndexes": "0", "completedIndexes": "1"}),
                &["a=0 #2 x0"],
                "release:a succeeded=2 completedIndexes=1,2 failedIndexes=0 FailureTarget/FailedIndexes",
            ),
        ],
    );
    check(&limits, &[(json!({}), &["a #0 x0 deleted", "b #1 x0"], "create#0x1")]);
}

#[test]
fn an_indexed_pod_knows_its_index() {
    let mut job = job(json!({}), json!({}));
    job.metadata.name = Some("w".repeat(60));
    let pod = json!(pod::new_indexed(&job, job.spec.as_ref().unwrap(), 12, pod::Failures::default()));
    assert_eq!(pod["metadata"]["generateName"], format!("{}-12-", "w".repeat(54)));
    assert_eq!(pod["spec"]["hostname"], format!("{}-12", "w".repeat(60)));
    assert_eq!(pod["spec"]["containers"][0]["env"][0]["name"], "JOB_COMPLETION_INDEX");
    assert_eq!(pod["metadata"]["labels"][INDEX], "12");
}

#[test]
fn a_finished_job_expires_and_holds_no_pod() {
    let done = json!({"conditions": [{"type": "Failed", "status": "True", "lastTransitionTime": at(90)}]});
    for (ttl, status, left) in [(30, &done, Some(20)), (10, &done, Some(0)), (0, &json!({}), None)] {
        let job = job(json!({"ttlSecondsAfterFinished": ttl}), status.clone());
        assert_eq!(time_to_live(&job, at(100)), left.map(Duration::from_secs));
    }
    let (running, finished) = (job(json!({}), json!({})), job(json!({}), done.clone()));
    let foreign = job(json!({"managedBy": "example.com/queue"}), done);
    for (kind, uid, job, expected) in [
        ("Job", "job", Some(&running), false),
        ("Job", "job", Some(&finished), true),
        ("Job", "job", Some(&foreign), false),
        ("Job", "earlier", Some(&running), true),
        ("Job", "job", None, true),
        ("Workflow", "other", None, false),
    ] {
        let owner = json!({"apiVersion": "batch/v1", "kind": kind, "uid": uid, "controller": true});
        assert_eq!(is_abandoned(&from(json!({"metadata": {"ownerReferences": [owner]}})), job), expected);
    }
    assert!(is_abandoned(&Pod::default(), None));
}

/// Pods end and are deleted at random, and the controller dies at random points of its plans.
#[test]
fn counts_are_exact_through_deletions_and_restarts() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut job = job(json!({"completions": 8, "parallelism": 3, "backoffLimit": 1000}), json!({}));
        let (mut pods, mut made, mut failures) = (Vec::<std::sync::Arc<Pod>>::new(), 0, 0);
        for round in 1..1000 {
            let (seen, seen_pods) = (job.clone(), pods.clone());
            let (spec, now) = (seen.spec.as_ref().unwrap(), at(round * 1000));
            let plan = plan((&seen, spec), &borrowed(&seen_pods), &mut Recollection::default(), now);
            let reach = random.usize(0..6);
            if reach > 0 {
                job.status = Some(plan.status);
            }
            for released in plan.release.iter().take(reach.saturating_sub(1)) {
                let found = pods.iter_mut().find(|it| it.metadata.uid == released.metadata.uid).unwrap();
                std::sync::Arc::make_mut(found).metadata.finalizers = None;
            }
            for _ in plan.create.iter().filter(|_| reach > 3) {
                made += 1;
                pods.push(attempt(&format!("p{made}")).into());
            }
            for pod in pods.iter_mut().filter(|pod| pods::is_active(pod)) {
                let code = random.i32(0..4);
                if code < 2 {
                    failures += code;
                    *pod = attempt(&format!("{}={code}", pods::name(pod))).into();
                }
            }
            pods.retain(|pod| pod::has_finalizer(pod) || random.bool());
            if ending(&job).is_some() {
                break;
            }
        }
        let status = job.status.unwrap();
        assert_eq!((status.succeeded, status.failed.unwrap_or(0), made), (Some(8), failures, 8 + failures), "{seed}");
        assert!(status.completion_time.is_some() && !pods.iter().any(|pod| pod::has_finalizer(pod)), "{seed}");
    }
}
