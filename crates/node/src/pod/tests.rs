//! Plans and statuses, as tables over a pod's history.

use std::sync::Arc;

use evenkeel_placement::Misfit;
use evenkeel_runtime::{Cause, Exit};
use k8s_openapi::api::core::v1::{ContainerState, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::PodExt;
use super::admission::Refusal;
use super::plan::{Action, plan};
use super::sandbox::Sandbox;
use super::state::{Event, Run, Stage, State, StopReason, Withdrawal};
use super::status::{containers_in, status};
use crate::container::Labels;
use crate::container::probe::ProbeKind;
use crate::fault::Fault;
use crate::testing::{at, pod};

struct Story {
    pod: Pod,
    state: State,
    now: i64,
}

impl Story {
    /// A pod whose sandbox and volumes are ready. Without containers in `spec`, it has one.
    fn new(mut spec: Value) -> Self {
        if spec.get("containers").is_none() {
            spec["containers"] = json!([{"name": "a", "image": "app"}]);
        }
        let pod = pod(&spec);
        let mut story = Self { state: State::new(&pod), pod, now: 1000 };
        story.sandbox("first").apply(Event::Volumes(Ok(())));
        story
    }

    fn apply(&mut self, event: Event) -> &mut Self {
        self.state.apply(event, at(self.now));
        self
    }

    fn sandbox(&mut self, id: &str) -> &mut Self {
        self.apply(Event::SandboxCreated(Ok(Sandbox {
            id: id.into(),
            address: [10, 0, 0, 2].into(),
            host_network: false,
            ports: vec![],
        })))
    }

    /// Carries out the one start that the plan must hold.
    fn start(&mut self) -> &mut Self {
        let [Action::Start { index, attempt, crashes }] = self.actions()[..] else { panic!("{:?}", self.actions()) };
        let (spec, Stage::Ready(sandbox)) = (&self.pod.members().nth(index).unwrap(), &self.state.sandbox) else {
            panic!("no sandbox")
        };
        let labels = Labels { attempt, crashes, sandbox: sandbox.id.clone(), ..Labels::new(&self.pod, spec) };
        let run = Run { started_at: Some(at(self.now)), ..Run::new(&format!("{index}-{attempt}"), labels, spec) };
        self.apply(Event::Started(index, Box::new(run)))
    }

    /// The last of the containers that run.
    fn running(&self) -> &Run {
        self.state.slots.iter().rev().find_map(|slot| slot.running()).unwrap()
    }

    fn exit(&mut self, code: i32, cause: Cause) -> &mut Self {
        self.end(self.running().clone(), code, cause)
    }

    fn crash(&mut self, index: usize) -> &mut Self {
        self.end(self.state.slots[index].running().unwrap().clone(), 1, Cause::Exited)
    }

    /// Notes the plan's stops and dismissals as a worker does, and names them.
    fn wind_down(&mut self) -> String {
        let actions = self.actions();
        let mut note = |action| match action {
            Action::Stop { index, grace_seconds, reason } => {
                let run = self.state.slots[index].current.as_mut().unwrap();
                (run.stopping, run.condemned) =
                    (Some(grace_seconds), Some(reason).filter(|it| *it != StopReason::PodEnding));
                format!("Stop({index})")
            }
            Action::Dismiss(index) => {
                self.state.slots[index].current.as_mut().unwrap().dismissed = true;
                format!("{action:?}")
            }
            _ => {
                self.state.expired |= action == Action::Expire;
                format!("{action:?}")
            }
        };
        actions.into_iter().map(&mut note).collect::<Vec<_>>().join(" ")
    }

    fn end(&mut self, run: Run, code: i32, cause: Cause) -> &mut Self {
        let exit = Exit { code, cause, started_at: run.started_at, finished_at: at(self.now) };
        self.apply(Event::Exited { id: run.id.clone(), exit, message: None })
    }

    fn probed(&mut self, kind: ProbeKind, passing: bool) -> &mut Self {
        self.apply(Event::Probed { id: self.running().id.clone(), kind, passing })
    }

    fn actions(&self) -> Vec<Action> {
        plan(&self.pod, &self.state, at(self.now)).actions
    }

    /// Moves the clock to when the plan next has something to do, and says how far that was.
    fn wait(&mut self) -> i64 {
        let began = self.now;
        while self.actions().is_empty() {
            self.now = plan(&self.pod, &self.state, at(self.now)).wake.unwrap().as_second();
        }
        self.now - began
    }

    fn status(&self) -> PodStatus {
        status(&self.pod, &self.state, &PodStatus::default(), "192.0.2.1", at(self.now))
    }

    /// The phase, whether the pod is ready, and each container's state, last state and restarts.
    fn summary(&self) -> String {
        let reason = |state: &Option<ContainerState>| match state.clone().unwrap_or_default() {
            ContainerState { waiting: Some(it), .. } => it.reason.unwrap(),
            ContainerState { terminated: Some(it), .. } => it.reason.unwrap(),
            ContainerState { running, .. } => running.map_or("-", |_| "running").into(),
        };
        let status = self.status();
        let ready = evenkeel_cluster::conditions::is_true(&status.conditions, "Ready");
        let all = containers_in(&status);
        let all: String =
            all.map(|it| format!(" {}/{}/{}", reason(&it.state), reason(&it.last_state), it.restart_count)).collect();
        format!("{} {}{all}", status.phase.unwrap(), if ready { "ready" } else { "unready" })
    }
}

#[test]
fn nothing_starts_before_the_sandbox_and_volumes_or_with_an_unsupported_field() {
    let mut story = Story::new(json!({}));
    story.state = State::new(&story.pod);
    assert_eq!(story.actions(), [Action::MountVolumes, Action::CreateSandbox]);
    story.sandbox("first").apply(Event::Volumes(Err(Fault::Volume { name: "v".into(), cause: Fault::NoRange.into() })));
    assert_eq!((story.actions(), &*story.summary()), (vec![], "Pending unready ContainerCreating/-/0"));

    let story = Story::new(json!({"hostUsers": false}));
    assert_eq!((story.actions(), &*story.summary()), (vec![], "Pending unready CreateContainerConfigError/-/0"));
}

#[test]
fn the_restart_policy_decides_what_follows_an_exit() {
    for (policy, code, cause, restarts, expected) in [
        ("Always", 0, Cause::Exited, true, "Running unready Completed/-/0"),
        ("Always", 137, Cause::OutOfMemory, true, "Running unready OOMKilled/-/0"),
        ("OnFailure", 1, Cause::Exited, true, "Running unready Error/-/0"),
        ("OnFailure", 0, Cause::ShutDown, true, "Running unready Completed/-/0"),
        ("OnFailure", 0, Cause::Exited, false, "Succeeded unready Completed/-/0"),
        ("Never", 1, Cause::Exited, false, "Failed unready Error/-/0"),
        ("Never", 255, Cause::Lost, false, "Failed unready Unknown/-/0"),
    ] {
        let mut story = Story::new(json!({"restartPolicy": policy}));
        assert_eq!(story.start().summary(), "Running ready running/-/0");
        assert_eq!(story.exit(code, cause).summary(), expected);
        assert_eq!(matches!(story.actions()[..], [Action::Start { attempt: 1, .. }]), restarts, "{expected}");
        assert_eq!(story.actions() == [Action::ReleaseSandbox], !restarts);
    }
}

#[test]
fn crashes_back_off_until_a_long_run_or_a_shutdown() {
    let mut story = Story::new(json!({}));
    let waits: Vec<i64> = (0..8).map(|_| story.start().exit(1, Cause::Exited).wait()).collect();
    assert_eq!(waits, [0, 10, 20, 40, 80, 160, 300, 300]);
    assert_eq!(story.summary(), "Running unready CrashLoopBackOff/Error/7");
    story.start().now += 600;
    assert_eq!(story.exit(1, Cause::Exited).wait(), 0);
    assert_eq!(story.start().exit(143, Cause::ShutDown).wait(), 0);
}

#[test]
fn a_failed_pull_backs_off_until_the_image_changes() {
    let mut story = Story::new(json!({}));
    let fault = Fault::Pull { image: "app".into(), cause: Arc::new(evenkeel_images::Error::NotAnArchive) };
    story.state.slots[0].image = "app".into();
    story.apply(Event::NotStarted(0, Some(fault.clone())));
    assert_eq!(story.summary(), "Pending unready ErrImagePull/-/0");
    assert_eq!((story.wait(), &*story.summary()), (10, "Pending unready ImagePullBackOff/-/0"));
    assert_eq!(story.apply(Event::NotStarted(0, Some(fault.clone()))).wait(), 20);

    story.apply(Event::NotStarted(0, Some(fault)));
    story.pod.spec.as_mut().unwrap().containers[0].image = Some("fixed".into());
    assert_eq!(story.start().summary(), "Running ready running/-/0");
    story.pod.spec.as_mut().unwrap().containers[0].image = Some("newer".into());
    assert_eq!(story.actions(), [Action::Stop { index: 0, grace_seconds: 30, reason: StopReason::ImageChanged }]);
}

#[test]
fn init_containers_run_in_order_once_for_each_sandbox() {
    let inits = json!([{"name": "i", "image": "app"}, {"name": "j", "image": "app"}]);
    let mut story = Story::new(json!({"initContainers": inits}));
    assert_eq!(story.start().actions(), []);
    story.exit(0, Cause::Exited).start().exit(1, Cause::Exited).start();
    assert_eq!(story.summary(), "Pending unready Completed/-/0 running/Error/1 PodInitializing/-/0");
    story.exit(0, Cause::Exited).start();
    assert_eq!(story.summary(), "Running ready Completed/-/0 Completed/Error/1 running/-/0");
    story.exit(143, Cause::ShutDown).sandbox("second");
    assert_eq!(story.actions(), [Action::Start { index: 0, attempt: 1, crashes: 0 }]);

    let mut story = Story::new(json!({"initContainers": inits, "restartPolicy": "Never"}));
    story.start().exit(1, Cause::Exited);
    assert_eq!(story.summary(), "Failed unready Error/-/0 PodInitializing/-/0 PodInitializing/-/0");
}

#[test]
fn probes_decide_readiness_and_restarts() {
    let container = json!({
        "name": "a", "image": "app",
        "startupProbe": {}, "readinessProbe": {}, "livenessProbe": {"terminationGracePeriodSeconds": 3},
    });
    let mut story = Story::new(json!({"containers": [container], "restartPolicy": "OnFailure"}));
    assert_eq!(story.start().probed(ProbeKind::Startup, true).summary(), "Running unready running/-/0");
    assert_eq!(story.probed(ProbeKind::Readiness, true).summary(), "Running ready running/-/0");
    let reason = StopReason::Failed(ProbeKind::Liveness);
    assert_eq!(
        story.probed(ProbeKind::Liveness, false).actions(),
        [Action::Stop { index: 0, grace_seconds: 3, reason }]
    );
    assert_eq!(story.exit(0, Cause::Exited).start().summary(), "Running unready running/Completed/1");
}

#[test]
fn deletion_stops_then_releases_and_a_shorter_grace_period_hastens_it() {
    let mut story = Story::new(json!({}));
    story.start().pod.metadata.deletion_timestamp = Some(Time(at(0)));
    let stop = |grace_seconds| vec![Action::Stop { index: 0, grace_seconds, reason: StopReason::PodEnding }];
    assert_eq!(story.actions(), stop(30));
    story.state.slots[0].current.as_mut().unwrap().stopping = Some(30);
    assert_eq!(story.actions(), []);
    story.pod.metadata.deletion_grace_period_seconds = Some(1);
    assert_eq!(story.actions(), stop(1));
    assert_eq!(story.exit(137, Cause::Exited).actions(), [Action::ReleaseSandbox]);
    assert_eq!(story.summary(), "Failed unready Error/-/0");

    story.state.slots[0].starting = true;
    assert_eq!(story.actions(), [Action::Abandon(0)]);
}

#[test]
fn a_pod_with_a_published_address_is_withdrawn_before_its_whole_grace_period() {
    let mut story = Story::new(json!({}));
    story.pod.status = Some(story.start().status());
    story.pod.metadata.deletion_timestamp = Some(Time(at(0)));
    let stop = |grace_seconds| vec![Action::Stop { index: 0, grace_seconds, reason: StopReason::PodEnding }];
    assert_eq!(story.actions(), [Action::Withdraw]);
    story.state.withdrawal = Withdrawal::UnderWay;
    assert_eq!(story.actions(), []);
    story.pod.metadata.deletion_grace_period_seconds = Some(0);
    assert_eq!(story.actions(), stop(0));
    story.pod.metadata.deletion_grace_period_seconds = Some(30);
    assert_eq!(story.apply(Event::Withdrawn).actions(), stop(30));
}

#[test]
fn a_refused_pod_fails_with_the_reason() {
    let mut story = Story::new(json!({}));
    story.state.refusal =
        Some(Refusal::Misfit(Misfit::Insufficient { resource: "cpu".into(), requested: 9, used: 0, allocatable: 1 }));
    assert_eq!((story.status().reason.as_deref(), &*story.summary()), (Some("OutOfcpu"), "Failed unready"));
    assert_eq!(story.actions(), [Action::ReleaseSandbox]);
}

#[test]
fn a_status_that_comes_back_from_the_api_needs_no_new_write() {
    let mut story = Story::new(json!({}));
    let first = story.start().status();
    let stored: PodStatus = serde_json::from_value(serde_json::to_value(&first).unwrap()).unwrap();
    assert_eq!(status(&story.pod, &story.state, &stored, "192.0.2.1", at(9999)), first);
}

fn sidecar(name: &str) -> Value {
    json!({"name": name, "image": "app", "restartPolicy": "Always"})
}

#[test]
fn a_sidecar_holds_the_others_back_only_until_it_has_first_started() {
    let mut probed = sidecar("s");
    probed["startupProbe"] = json!({});
    let mut story =
        Story::new(json!({"initContainers": [probed, {"name": "i", "image": "app"}], "restartPolicy": "Never"}));
    assert_eq!(story.start().actions(), []);
    story.crash(0).start().probed(ProbeKind::Startup, true).start().exit(0, Cause::Exited).start();
    assert_eq!(story.summary(), "Running ready running/Error/1 Completed/-/0 running/-/0");
    assert_eq!(story.crash(0).summary(), "Running unready CrashLoopBackOff/Error/1 Completed/-/0 running/-/0");

    let mut story = Story::new(json!({"initContainers": [sidecar("s")]}));
    story.start().start().crash(0).start().crash(0).crash(1);
    assert_eq!(story.actions(), [Action::Start { index: 1, attempt: 1, crashes: 1 }]);
    assert_eq!(story.sandbox("second").actions(), []);
}

#[test]
fn sidecars_end_last_in_reverse_order_and_do_not_decide_the_phase() {
    let mut story = Story::new(json!({"initContainers": [sidecar("s"), sidecar("t")], "restartPolicy": "Never"}));
    assert_eq!(story.start().start().start().exit(0, Cause::Exited).wind_down(), "Stop(0) Stop(1) Dismiss(1)");
    assert_eq!((&*story.wind_down(), &*story.status().phase.unwrap()), ("", "Running"));
    assert_eq!(story.crash(1).wind_down(), "Dismiss(0)");
    assert_eq!(story.crash(0).wind_down(), "ReleaseSandbox");
    assert_eq!(story.summary(), "Succeeded unready Error/-/0 Error/-/0 Completed/-/0");
}

#[test]
fn an_ephemeral_container_runs_once_whatever_the_others_do() {
    let mut story = Story::new(json!({"initContainers": [{"name": "i", "image": "app"}]}));
    story.start().pod.spec.as_mut().unwrap().ephemeral_containers =
        serde_json::from_value(json!([{"name": "debug", "image": "app"}])).unwrap();
    story.state.add_slots(&story.pod);
    assert_eq!(story.start().summary(), "Pending unready running/-/0 PodInitializing/-/0 running/-/0");
    story.crash(2).exit(0, Cause::Exited).start();
    assert_eq!((story.actions(), &*story.summary()), (vec![], "Running ready Completed/-/0 running/-/0 Error/-/0"));
}

#[test]
fn a_pod_fails_at_its_deadline_however_its_containers_end() {
    let mut story = Story::new(json!({"activeDeadlineSeconds": 60}));
    story.state.since = Some(at(990));
    assert_eq!((story.start().wait(), &*story.wind_down()), (50, "Expire Stop(0)"));
    assert_eq!(story.exit(0, Cause::Exited).summary(), "Failed unready Completed/-/0");
    assert_eq!(story.status().reason.as_deref(), Some("DeadlineExceeded"));
}

#[test]
fn a_resize_restarts_a_container_only_where_its_policy_says_so() {
    let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let mut story = Story::new(json!({"containers": [{"name": "a", "image": "app", "resizePolicy": policy}]}));
    let want = |story: &mut Story, limits: Value| {
        let resources = &mut story.pod.spec.as_mut().unwrap().containers[0].resources;
        *resources = serde_json::from_value(json!({"limits": limits})).unwrap();
        resources.clone().unwrap()
    };
    let progress =
        |story: &Story| story.status().conditions.unwrap().get(5).map(|it| it.reason.clone().unwrap_or_default());
    let (id, wanted) = (story.start().running().id.clone(), want(&mut story, json!({"cpu": "1"})));
    assert_eq!((story.actions(), progress(&story)), (vec![Action::Resize(0)], Some(String::new())));
    story.apply(Event::Resized { id: id.clone(), outcome: Err(Fault::NoRange) });
    assert_eq!((story.wait(), progress(&story)), (1, Some("Error".into())));
    story.apply(Event::Resized { id, outcome: Ok(wanted) });
    assert_eq!((story.actions(), progress(&story)), (vec![], None));

    for size in ["1Gi", "2Gi", "3Gi"] {
        want(&mut story, json!({"cpu": "1000m", "memory": size}));
        assert_eq!((&*story.wind_down(), story.exit(0, Cause::Exited).wait()), ("Stop(0)", 0));
        story.start();
    }
}

#[test]
fn a_container_that_keeps_exiting_cleanly_backs_off_like_a_crash() {
    let mut story = Story::new(json!({}));
    let waits: Vec<i64> = (0..8).map(|_| story.start().exit(0, Cause::Exited).wait()).collect();
    assert_eq!(waits, [0, 10, 20, 40, 80, 160, 300, 300]);
    assert_eq!(story.summary(), "Running unready CrashLoopBackOff/Completed/7");
    let status = story.status().container_statuses.unwrap().remove(0);
    assert_eq!(status.started, Some(false));
    assert!(status.state.unwrap().waiting.unwrap().message.unwrap().starts_with("back-off 5m0s"));
}
