//! The steps of a rollout, which OpenShift has a deployer pod take.
//!
//! How far it has come is stored on its ReplicationController, in the same write as the scaling that it decided. So a
//! restart repeats no hook, and resets no deadline.

use std::time::Duration;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::rollout::{self, PHASE, Phase, STORY};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::config::{DeploymentConfig, Strategy};
use super::hook;
use super::plan::Action;
use super::revision::{self, Revision};
use crate::deployment::goal::Goal;
use crate::ownership::is_deleting;
use crate::pods;
use crate::runner::time_left;

const PROGRESS: &str = "evenkeel.io/rollout-progress";

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
enum Step {
    /// The hooks of earlier rollouts and tries must be gone.
    #[default]
    Clear,
    Pre,
    /// For Recreate: the old pods must be gone.
    Stop,
    Mid,
    Scale,
    Post,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Progress {
    step: Step,
    began: Timestamp,
    /// When the step began, or last came closer to its end.
    advanced: Timestamp,
    /// The most by which new available pods have outnumbered old ones.
    lead: Option<i64>,
    /// When old pods were last taken away.
    shrunk: Option<Timestamp>,
    has_hook_pod: bool,
}

enum Outcome {
    Done,
    /// For something that may take until the rollout's deadline.
    Waiting,
    /// For something that may take `timeoutSeconds`, and what to say if it doesn't come.
    Expecting(String),
    Failed(String),
}

pub(super) struct Rollout<'r, 'a> {
    new: &'r mut Revision<'a>,
    old: Vec<&'r mut Revision<'a>>,
    pods: &'r [&'a Pod],
    strategy: Strategy,
    goal: Goal,
    progress: Progress,
    now: Timestamp,
    actions: Vec<Action<'a>>,
    wake: Option<Duration>,
}

impl<'r, 'a> Rollout<'r, 'a> {
    /// It keeps the strategy that it began with, but follows the replicas.
    pub(super) fn new(
        config: &DeploymentConfig,
        (new, old): (&'r mut Revision<'a>, &'r mut [Revision<'a>]),
        pods: &'r [&'a Pod],
        now: Timestamp,
    ) -> Self {
        let strategy = new.recorded().map_or_else(|| config.spec.strategy.clone(), |spec| spec.strategy);
        let stored = serde_json::from_str(new.annotation(PROGRESS)).ok().filter(|_| new.phase() == Phase::Running);
        let progress = stored.unwrap_or_else(|| {
            new.annotate(PHASE, Phase::Running.name());
            new.annotate(STORY, "");
            Progress { began: now, advanced: now, ..Progress::default() }
        });
        let (goal, old) = (strategy.goal(config.spec.replicas), old.iter_mut().collect());
        Self { new, old, pods, strategy, goal, progress, now, actions: Vec::new(), wake: None }
    }

    /// Goes as far as it can. Returns what to do about hooks, and when time alone changes something.
    pub(super) fn advance(mut self) -> (Vec<Action<'a>>, Option<Duration>) {
        while !self.new.phase().is_over() {
            match self.take_step() {
                Outcome::Done => self.next_step(),
                Outcome::Failed(why) => self.new.fail(self.now, &why),
                Outcome::Expecting(what) if !self.lasts(self.progress.advanced, self.timeout()) => {
                    self.give_up(&format!("{what} within {} seconds", self.timeout()));
                }
                _ if !self.lasts(self.progress.began, self.strategy.deadline_seconds()) => {
                    self.give_up(&format!("it ran for longer than {} seconds", self.strategy.deadline_seconds()));
                }
                _ => break,
            }
        }
        self.new.annotate(PROGRESS, json!(self.progress).to_string());
        (self.actions, self.wake)
    }

    fn timeout(&self) -> i64 {
        self.strategy.parameter("timeoutSeconds").int()
    }

    /// Whether this period is still running. If so, its end brings another look.
    fn lasts(&mut self, start: Timestamp, seconds: i64) -> bool {
        let left = time_left(start, seconds, self.now);
        self.wake = self.wake.into_iter().chain(left).min();
        left.is_some()
    }

    fn give_up(&mut self, why: &str) {
        self.actions.retain(|action| !matches!(action, Action::StartHook(_)));
        let cause = self.new.replica_failure().map(|(_, message)| format!(": {message}")).unwrap_or_default();
        self.new.fail(self.now, &format!("{why}{cause}"));
    }

    fn take_step(&mut self) -> Outcome {
        match self.progress.step {
            Step::Clear => self.clear(),
            Step::Pre => self.hook("pre"),
            Step::Stop => self.stop(),
            Step::Mid => self.hook("mid"),
            Step::Scale => self.scale(),
            Step::Post => self.hook("post"),
        }
    }

    fn next_step(&mut self) {
        let step = match self.progress.step {
            Step::Clear => Step::Pre,
            Step::Pre if self.goal.recreate => Step::Stop,
            Step::Stop => Step::Mid,
            Step::Pre | Step::Mid => Step::Scale,
            Step::Scale => Step::Post,
            Step::Post => {
                self.new.tell(self.now, "--> Success");
                return self.new.annotate(PHASE, Phase::Complete.name());
            }
        };
        self.progress = Progress { step, began: self.progress.began, advanced: self.now, ..Progress::default() };
        if step == Step::Scale {
            self.new.tell(self.now, &self.headline());
        }
    }

    fn headline(&self) -> String {
        let (name, goal) = (self.new.name(), self.goal);
        let old = self.old.iter().filter(|it| it.size.wanted > 0);
        let down: String = old.map(|it| format!(", scaling down {} from {} to 0", it.name(), it.size.wanted)).collect();
        if down.is_empty() {
            return format!("--> Scaling {name} to {}", goal.replicas);
        }
        let limits = format!("keep {} pods available, don't exceed {} pods", goal.least_available(), goal.most());
        format!("--> Scaling up {name} from {} to {}{down} ({limits})", self.new.size.wanted, goal.replicas)
    }

    fn clear(&mut self) -> Outcome {
        let own = hook::pods_of(self.new, self.pods);
        self.actions.extend(own.iter().filter(|pod| !is_deleting(&pod.metadata)).map(|pod| Action::StopHook(pod)));
        let earlier = self.old.iter().flat_map(|it| hook::pods_of(it, self.pods)).find(|pod| !pod_is_finished(pod));
        match own.first().copied().or(earlier) {
            Some(pod) => Outcome::Expecting(format!("pod {} of an earlier hook didn't stop", pods::name(pod))),
            None => Outcome::Done,
        }
    }

    fn hook(&mut self, stage: &str) -> Outcome {
        if self.strategy.parameter(stage).is_null() {
            return Outcome::Done;
        }
        let name = rollout::hook_pod_name(self.new.name(), stage);
        let pod = hook::pods_of(self.new, self.pods).into_iter().find(|pod| pods::name(pod) == name);
        if pod.is_some() && !std::mem::replace(&mut self.progress.has_hook_pod, true) {
            self.new.tell(self.now, &rollout::hook_line(stage));
        }
        let failure = match pod.map(|pod| (pod, pods::phase(pod))) {
            Some((_, "Succeeded")) => {
                self.new.tell(self.now, &format!("--> {stage}: Success"));
                return Outcome::Done;
            }
            Some((pod, "Failed")) => hook::describe_failure(pod),
            Some(_) => return Outcome::Waiting,
            None if self.progress.has_hook_pod => format!("pod {name} was deleted"),
            None => {
                self.actions.push(Action::StartHook(hook::new_pod(self.new, &self.strategy, stage)));
                return Outcome::Expecting(format!("pod {name} couldn't be created"));
            }
        };
        if self.strategy.parameter(stage)["failurePolicy"] != "Ignore" {
            return Outcome::Failed(format!("{stage} hook failed: {failure}"));
        }
        self.new.tell(self.now, &format!("--> {stage}: Failed, which its policy ignores: {failure}"));
        Outcome::Done
    }

    fn stop(&mut self) -> Outcome {
        for old in self.old.iter_mut().filter(|it| it.size.wanted > 0) {
            old.size.wanted = 0;
            self.new.tell(self.now, &format!("--> Scaling {} down to zero", old.name()));
        }
        match self.old.iter().find(|it| !it.has_stopped(self.pods)) {
            Some(old) => Outcome::Expecting(format!("the pods of {} didn't stop", old.name())),
            None => Outcome::Done,
        }
    }

    fn scale(&mut self) -> Outcome {
        let period = self.strategy.parameter("updatePeriodSeconds").int();
        if !self.progress.shrunk.is_some_and(|shrunk| self.lasts(shrunk, period)) {
            self.roll();
        }
        let (size, remaining) = (self.new.size, self.old.iter().map(|it| it.size.wanted).sum::<i64>());
        if self.progress.lead < Some(size.available - remaining) {
            (self.progress.lead, self.progress.advanced) = (Some(size.available - remaining), self.now);
        }
        let has_replaced = remaining == 0 && self.old.iter().all(|it| it.size.present == 0);
        match has_replaced && size.serving() == self.goal.replicas {
            true => Outcome::Done,
            false => Outcome::Expecting(format!("no further pod of {} became available", self.new.name())),
        }
    }

    fn roll(&mut self) {
        let (own, others) = (self.new.size.wanted, self.old.iter().map(|it| it.size.wanted).collect::<Vec<_>>());
        revision::roll(self.goal, &mut self.old, self.new);
        if self.new.size.wanted > own && others.iter().any(|wanted| *wanted > 0) {
            self.new.tell(self.now, &format!("    Scaling {} up to {}", self.new.name(), self.new.size.wanted));
        }
        for (old, _) in self.old.iter().zip(others).filter(|(old, before)| old.size.wanted < *before) {
            self.new.tell(self.now, &format!("    Scaling {} down to {}", old.name(), old.size.wanted));
            self.progress.shrunk = Some(self.now);
        }
    }
}
