//! Runs one pod: plans, starts a task for each action, reports, and waits for the next event.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::conditions;
use evenkeel_placement::Misfit;
use evenkeel_runtime::Container;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::admission::{self, Refusal};
use super::plan::{Action, plan};
use super::publish::{self, Report};
use super::resize::{self, Pending};
use super::sandbox::{self, Sandbox};
use super::state::{Event, Role, Run, Slot, Stage, State, StopReason, Volumes, Withdrawal};
use super::{CLEAN_UP, PodExt, Scope, host_ports, status, support, withdrawal};
use crate::container::{self, Labels, Member, Stop, post_start};
use crate::context::Shared;
use crate::eviction;
use crate::fault::Fault;
use crate::{recall, statics, volumes};

/// What a worker is told about its pod.
pub(crate) struct Assignment {
    /// The pod, with the resources that it has been allotted. Closes once the pod no longer exists.
    pub(crate) pods: watch::Receiver<Arc<Pod>>,
    pub(crate) misfit: Option<Misfit>,
    /// Why it isn't allotted what it asks for. Read whenever `pods` speaks.
    pub(crate) resize: watch::Receiver<Option<Pending>>,
}

/// Runs the pod for as long as it exists, then removes what is left.
pub(crate) async fn run(context: Shared, Assignment { mut pods, misfit, resize }: Assignment) {
    let pod = pods.borrow_and_update().clone();
    let refusal = misfit.map(Refusal::Misfit).or_else(|| admission::refusal(&pod, evenkeel_runtime::has_app_armor));
    let is_new =
        pod.status.as_ref().is_none_or(|it| it.start_time.is_none()) && !context.layout.pod(pod.uid()).memory.exists();
    let objection = || eviction::objection(&context.pressure.borrow(), &pod).filter(|_| is_new).map(Refusal::Pressure);
    let refusal = refusal.or_else(objection);
    let mut state = State { refusal, ..State::new(&pod) };
    state.since.get_or_insert_with(Timestamp::now);
    let (events, inbox) = mpsc::channel(8);
    let gone = CancellationToken::new();
    let mut worker = Worker {
        state,
        resize,
        turns: HashMap::new(),
        scope: Scope::new(context.clone(), pod.clone()),
        starts: HashMap::new(),
        tasks: JoinSet::new(),
        volumes_ended: gone.child_token(),
        volumes_in_use: Arc::default(),
        pods,
        events,
        gone,
    };
    worker.adopt().await;
    context.tenants.add(worker.pods.clone(), worker.events.clone());
    worker.serve(inbox).await;
    context.tenants.remove(pod.uid());
    worker.gone.cancel();
    while worker.tasks.join_next().await.is_some() {}
    drop(worker);
    super::purge(context, pod.uid().to_owned()).await;
}

struct Worker {
    scope: Scope,
    state: State,
    pods: watch::Receiver<Arc<Pod>>,
    events: mpsc::Sender<Event>,
    tasks: JoinSet<()>,
    /// Every task ends soon after this is cancelled.
    gone: CancellationToken,
    /// Abandons the latest start of each container.
    starts: HashMap<usize, CancellationToken>,
    /// Dismisses each sidecar, once the pod ends.
    turns: HashMap<usize, CancellationToken>,
    resize: watch::Receiver<Option<Pending>>,
    volumes_ended: CancellationToken,
    /// Held by the task that keeps the volumes fresh, so that they aren't removed under it.
    volumes_in_use: Arc<Mutex<()>>,
}

impl Worker {
    /// Rebuilds the state from the machine, and takes the probes' last verdicts from the API.
    async fn adopt(&mut self) {
        if let Some(sandbox) = Sandbox::find(&self.scope.folders()) {
            host_ports::restore(&self.scope, &sandbox).await;
            self.state.apply(Event::SandboxCreated(Ok(sandbox)), Timestamp::now());
        }
        let mut containers = self.scope.context.containers_of(self.scope.pod.uid());
        containers.sort_by_key(|container| Labels::of(container).attempt);
        let mut unhooked = Vec::new();
        for container in containers {
            let name = Labels::of(&container).name;
            let Some(index) = self.scope.pod.members().position(|spec| spec.name == name) else { continue };
            let Some(member) = self.member(index) else { continue };
            let run = container::adopt(&member, &container).await;
            if post_start::is_owed(&member, &container, &run) {
                unhooked.push((index, container, run));
                continue;
            }
            let old = self.state.slots.get_mut(index).and_then(|slot| slot.push(run));
            self.discard(old);
        }
        self.state.recall(&self.scope.pod, Timestamp::now()).into_iter().for_each(|old| self.discard(Some(old)));
        (0..self.state.slots.len()).for_each(|index| self.watch(index));
        unhooked.into_iter().for_each(|(index, container, run)| self.resume_start(index, container, run));
    }

    /// Goes on with a start of which only the `postStart` hook is left.
    fn resume_start(&mut self, index: usize, container: Container, run: Run) {
        let (Some(member), Some(slot)) = (self.member(index), self.state.slots.get_mut(index)) else { return };
        slot.image.clone_from(&run.labels.image);
        slot.starting = true;
        let (address, abandoned) = (self.state.address, self.gone.child_token());
        self.starts.insert(index, abandoned.clone());
        self.spawn(async move {
            Event::Started(index, Box::new(post_start::run(&member, &container, run, address, &abandoned).await))
        });
    }

    async fn serve(&mut self, mut inbox: mpsc::Receiver<Event>) {
        let mut last = status::owned(self.scope.pod.status.as_ref());
        let mut objects = self.scope.references.changes();
        let mut reports: Option<watch::Sender<Report>> = None;
        let mut kept = recall::Kept::default();
        loop {
            let now = Timestamp::now();
            self.state.add_slots(&self.scope.pod);
            self.state.resize.clone_from(&self.resize.borrow());
            if matches!((&self.state.sandbox, &self.state.volumes), (Stage::Ready(_), Volumes::Ready)) {
                kept.update(&self.scope);
            }
            let plan = plan(&self.scope.pod, &self.state, now);
            plan.actions.into_iter().for_each(|action| self.perform(action));
            self.report(&mut reports, &mut last, now);
            if self.is_released() && statics::is_static(self.scope.pod.uid()) {
                return;
            }

            let pause = plan.wake.map(|wake| Duration::try_from(wake.duration_since(now)).unwrap_or_default());
            let awaits_object = self.state.slots.iter().any(awaits_object);
            tokio::select! {
                changed = self.pods.changed() => match changed {
                    Ok(()) => self.scope.pod = self.pods.borrow_and_update().clone(),
                    Err(_) => return,
                },
                Some(event) = inbox.recv() => self.handle(event),
                Ok(()) = objects.changed(), if awaits_object => self.retry_for_objects(),
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                Some(ended) = self.tasks.join_next() => {
                    // Its event will never come. The node starts afresh rather than leave the pod stuck.
                    if let Some(panic) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                        std::panic::resume_unwind(panic);
                    }
                }
            }
        }
    }

    fn is_released(&self) -> bool {
        self.scope.pod.metadata.deletion_timestamp.is_some() && self.state.sandbox == Stage::Released
    }

    fn retry_for_objects(&mut self) {
        let waiting = self.state.slots.iter_mut().filter(|slot| awaits_object(slot));
        waiting.filter_map(|slot| slot.failure.as_mut()).for_each(|failure| failure.at = Timestamp::UNIX_EPOCH);
    }

    fn report(&mut self, reports: &mut Option<watch::Sender<Report>>, last: &mut PodStatus, now: Timestamp) {
        let (context, pod) = (self.scope.context.clone(), self.scope.pod.clone());
        let status = status::status(&pod, &self.state, last, &context.config.address.to_string(), now);
        self.announce(last, &status);
        last.clone_from(&status);
        let report = Report { status, released: self.is_released() };
        if statics::is_static(pod.uid()) {
            statics::report(&context, &pod, report.status);
        } else if let Some(reports) = reports {
            reports.send_replace(report);
        } else {
            let receiver = reports.insert(watch::Sender::new(report)).subscribe();
            self.spawn_until_gone(publish::run(context.cluster.api::<Pod>(), self.pods.clone(), receiver));
        }
    }

    /// Records the events that mark a change of status, as opposed to the outcome of a task.
    fn announce(&self, old: &PodStatus, new: &PodStatus) {
        let (scope, pod) = (&self.scope, &self.scope.pod);
        if let Some(message) = new.message.as_ref().filter(|_| new.message != old.message) {
            match new.reason.as_deref() {
                Some(status::EXPIRED) => scope.normal(status::EXPIRED, message),
                reason => scope.warning(reason.unwrap_or("NotEnforced"), message),
            }
        }
        let pending = |status: &PodStatus| conditions::find(&status.conditions, resize::PENDING)?.reason.clone();
        if let Some(why) = self.state.resize.as_ref().filter(|_| pending(new).is_some() && pending(new) != pending(old))
        {
            scope.warning(&format!("Resize{}", why.reason), &why.message);
        }
        if old.start_time.is_none() && self.state.refusal.is_none() {
            let fields = support::unsupported(pod);
            if !fields.is_empty() {
                scope.warning("Unsupported", Fault::Unsupported(fields).to_string());
            }
        }
        let waits = |status: &PodStatus| -> Vec<(Option<String>, i32)> {
            let all = status::containers_in(status);
            all.map(|one| (one.state.as_ref().and_then(|s| s.waiting.as_ref()?.reason.clone()), one.restart_count))
                .collect()
        };
        let before = waits(old);
        for (index, wait) in waits(new).iter().enumerate().filter(|(index, wait)| before.get(*index) != Some(wait)) {
            let Some(Member { scope, spec, .. }) = wait.0.as_ref().and_then(|_| self.member(index)) else { continue };
            if wait.0.as_deref() == Some("CrashLoopBackOff") {
                let name = status::full_name(pod);
                scope.warning("BackOff", format!("Back-off restarting failed container {} in pod {name}", spec.name));
            } else if wait.0.as_deref() == Some("ImagePullBackOff") {
                scope.normal("BackOff", format!("Back-off pulling image {:?}", spec.image.unwrap_or_default()));
                scope.warning("Failed", "Error: ImagePullBackOff");
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let started = if let Event::Started(index, _) = &event { Some(*index) } else { None };
        let old = self.state.apply(event, Timestamp::now());
        self.discard(old);
        started.into_iter().for_each(|index| self.watch(index));
    }

    fn perform(&mut self, action: Action) {
        let scope = self.scope.clone();
        match action {
            Action::CreateSandbox => {
                self.state.sandbox = Stage::Creating;
                self.spawn(async move {
                    let warn = |fault: &Fault| scope.warning("FailedCreatePodSandBox", fault.to_string());
                    Event::SandboxCreated(sandbox::create(scope.clone()).await.inspect_err(warn))
                });
            }
            Action::MountVolumes => {
                self.state.volumes = Volumes::Mounting(None);
                let (ended, in_use) = (self.volumes_ended.clone(), self.volumes_in_use.clone());
                let maintain = volumes::maintain(scope, self.pods.clone(), self.events.clone());
                self.tasks.spawn(async move {
                    let _in_use = in_use.lock().await;
                    ended.run_until_cancelled(maintain).await;
                });
            }
            Action::Start { index, attempt, crashes } => self.start(index, attempt, crashes),
            Action::Abandon(index) => self.starts.get(&index).into_iter().for_each(CancellationToken::cancel),
            Action::Withdraw => self.withdraw(),
            Action::Stop { index, grace_seconds, reason } => self.stop(index, grace_seconds, reason),
            Action::Dismiss(index) => {
                self.run(index).into_iter().for_each(|run| run.dismissed = true);
                self.turns.entry(index).or_default().cancel();
            }
            Action::Resize(index) => self.resize(index),
            Action::Expire => self.state.expired = true,
            Action::ReleaseSandbox => self.release(),
        }
    }

    fn start(&mut self, index: usize, attempt: i32, crashes: u32) {
        let (Some(member), Stage::Ready(sandbox)) = (self.member(index), self.state.sandbox.clone()) else { return };
        let Some(slot) = self.state.slots.get_mut(index) else { return };
        let image = member.spec.image.clone().unwrap_or_default();
        if slot.image != image {
            (slot.image, slot.failure) = (image, None);
        }
        slot.starting = true;
        let labels = Labels { attempt, crashes, sandbox: sandbox.id, ..Labels::new(&self.scope.pod, &member.spec) };
        let abandoned = self.gone.child_token();
        self.starts.insert(index, abandoned.clone());
        let unsupported = support::container(&member.spec, member.role);
        self.spawn(async move {
            if !unsupported.is_empty() {
                return Event::NotStarted(index, Some(Fault::Unsupported(unsupported)));
            }
            match Box::pin(container::start(&member, labels, sandbox.address, &abandoned)).await {
                Ok(run) => Event::Started(index, Box::new(run)),
                Err(fault) => Event::NotStarted(index, fault),
            }
        });
    }

    fn run(&mut self, index: usize) -> Option<&mut Run> {
        self.state.slots.get_mut(index)?.current.as_mut()
    }

    fn withdraw(&mut self) {
        let Stage::Ready(sandbox) = self.state.sandbox.clone() else { return };
        self.state.withdrawal = Withdrawal::UnderWay;
        let (scope, events) = (self.scope.clone(), self.events.clone());
        self.spawn_until_gone(async move {
            withdrawal::run(&scope, &sandbox).await;
            let _ = events.send(Event::Withdrawn).await;
        });
    }

    fn stop(&mut self, index: usize, grace_seconds: u64, reason: StopReason) {
        let (member, address, context) = (self.member(index), self.state.address, self.scope.context.clone());
        let Some(run) = self.run(index) else { return };
        let first = run.stopping.replace(grace_seconds).is_none();
        if reason != StopReason::PodEnding {
            run.condemned = Some(reason);
        }
        let (Some(member), Some(container)) = (member, context.container(&run.id)) else { return };
        let waits = member.role == Role::Sidecar && reason == StopReason::PodEnding;
        let turn = waits.then(|| self.turns.entry(index).or_default().clone());
        let stop = Stop { grace: Duration::from_secs(grace_seconds), reason: first.then_some(reason), turn };
        self.spawn_until_gone(container::stop(member, container, address, stop));
    }

    fn resize(&mut self, index: usize) {
        let (member, context) = (self.member(index), self.scope.context.clone());
        let Some(run) = self.run(index) else { return };
        let (Some(member), Some(container)) = (member, context.container(&run.id)) else { return };
        run.resizing = true;
        self.spawn(async move {
            Event::Resized { id: container.id().into(), outcome: container::resize(&member, &container).await }
        });
    }

    fn release(&mut self) {
        self.state.sandbox = Stage::Releasing;
        self.volumes_ended.cancel();
        let (scope, in_use, gone) = (self.scope.clone(), self.volumes_in_use.clone(), self.gone.clone());
        self.spawn(async move {
            let _in_use = in_use.lock().await;
            for failures in 0.. {
                let Err(error) = sandbox::release(&scope.context, scope.pod.uid()).await else { break };
                scope.warning("FailedKillPod", error.to_string());
                if gone.run_until_cancelled(tokio::time::sleep(CLEAN_UP.delay(failures))).await.is_none() {
                    break;
                }
            }
            Event::SandboxReleased
        });
    }

    /// Probes the container at `index` and waits for its end, if it runs.
    fn watch(&mut self, index: usize) {
        let Some(run) = self.state.slots.get(index).and_then(|slot| slot.running()).cloned() else { return };
        let (Some(member), Some(container)) = (self.member(index), self.scope.context.container(&run.id)) else {
            return;
        };
        self.spawn_until_gone(container::watch(member, container, run, self.state.address, self.events.clone()));
    }

    fn discard(&mut self, run: Option<Run>) {
        let context = self.scope.context.clone();
        let Some(container) = run.and_then(|run| context.container(&run.id)) else { return };
        self.tasks.spawn(async move {
            if let Err(error) = context.remove_container(&container).await {
                tracing::warn!(%error, "an old container stays until its pod goes");
            }
        });
    }

    fn member(&self, index: usize) -> Option<Member> {
        let (spec, role) = (self.scope.pod.members().nth(index)?.into_owned(), self.state.slots.get(index)?.role);
        Some(Member { scope: self.scope.narrowed(&spec.name, role), spec, role })
    }

    /// For work that must not be cut short, and ends with an event.
    fn spawn(&mut self, task: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.clone();
        self.tasks.spawn(async move {
            // Nobody listens once the pod is gone.
            let _ = events.send(task.await).await;
        });
    }

    fn spawn_until_gone(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        let (gone, task) = (self.gone.clone(), Box::pin(task));
        self.tasks.spawn(async move {
            gone.run_until_cancelled(task).await;
        });
    }
}

fn awaits_object(slot: &Slot) -> bool {
    !slot.starting && slot.failure.as_ref().is_some_and(|failure| failure.fault.awaits_object())
}
