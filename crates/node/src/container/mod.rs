//! The tasks that act on one container of a pod: start, adopt, watch and stop.

mod env;
mod handler;
mod http;
mod image;
pub(crate) mod probe;
pub(crate) mod resources;
mod spec;

use std::io::Read;
use std::net::Ipv4Addr;
use std::time::Duration;

use evenkeel_runtime::{Cause, Container, Exit, LogOptions, Record, Spec, State, signal_number};
use k8s_openapi::api::core::v1 as api;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::handler::Target;
use crate::fault::Fault;
use crate::layout::write_file;
use crate::pod::downward::Downward;
use crate::pod::state::{Event, Run, StopReason};
use crate::pod::{LEAST_GRACE, PodExt, Scope};

/// What a container's ID begins with in the API.
pub(crate) const ID_PREFIX: &str = "evenkeel://";
const MESSAGE_BYTES: u64 = 4096;
const LOG_MESSAGE_BYTES: usize = 2048;
const LOG_MESSAGE_LINES: usize = 80;

/// A container of a pod's spec.
pub(crate) struct Member {
    pub(crate) scope: Scope,
    pub(crate) spec: api::Container,
}

/// What the node notes on a container, to know it again after a restart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    /// The pod's UID.
    pub(crate) pod: String,
    pub(crate) name: String,
    /// The restart count.
    pub(crate) attempt: i32,
    /// How many crashes in a row came before it.
    pub(crate) crashes: u32,
    /// As the pod's spec wrote it.
    pub(crate) image: String,
    pub(crate) image_id: String,
    pub(crate) sandbox: String,
}

impl Labels {
    pub(crate) fn pod_of(container: &Container) -> &str {
        container.record().labels.get("pod").map_or("unknown", String::as_str)
    }

    pub(crate) fn of(container: &Container) -> Self {
        let text = |name: &str| container.record().labels.get(name).cloned().unwrap_or_default();
        Self {
            pod: text("pod"),
            name: text("name"),
            attempt: text("attempt").parse().unwrap_or(0),
            crashes: text("crashes").parse().unwrap_or(0),
            image: text("image"),
            image_id: text("imageID"),
            sandbox: text("sandbox"),
        }
    }

    fn into_record(self, stop_signal: Option<i32>, grace_seconds: u64) -> Record {
        let labels = [
            ("pod", self.pod),
            ("name", self.name),
            ("attempt", self.attempt.to_string()),
            ("crashes", self.crashes.to_string()),
            ("image", self.image),
            ("imageID", self.image_id),
            ("sandbox", self.sandbox),
        ];
        Record { labels: labels.map(|(name, value)| (name.to_owned(), value)).into(), stop_signal, grace_seconds }
    }
}

/// Pulls, configures and starts the container. Fails without a fault if it was abandoned before anything ran.
pub(crate) async fn start(
    member: &Member,
    labels: Labels,
    address: Ipv4Addr,
    abandoned: &CancellationToken,
) -> Result<Run, Option<Fault>> {
    let Member { scope, spec } = member;
    let announce = |fault: Fault| {
        match &fault {
            Fault::Pull { image, cause } => scope.warning("Failed", format!("Failed to pull image {image:?}: {cause}")),
            Fault::ImageName { .. } => scope.warning("InspectFailed", fault.to_string()),
            Fault::NeverPull(_) => scope.warning("ErrImageNeverPull", fault.to_string()),
            _ => {}
        }
        let is_image = matches!(fault, Fault::Pull { .. } | Fault::ImageName { .. } | Fault::NeverPull(_));
        scope
            .warning("Failed", if is_image { format!("Error: {}", fault.reason()) } else { format!("Error: {fault}") });
        Some(fault)
    };
    let prepared = abandoned.run_until_cancelled(prepare(member, labels, address)).await;
    let (runtime_spec, record) = prepared.ok_or(None)?.map_err(announce)?;
    let container = scope.context.runtime.start(runtime_spec, record).await.map_err(|error| announce(error.into()))?;
    scope.context.add_container(container.clone());

    let mut run = observe(member, &container).await;
    scope.normal("Created", format!("Created container: {}", spec.name));
    match run.exit.as_ref().map(|exit| &exit.cause) {
        Some(Cause::StartFailed(why)) => scope.warning("Failed", format!("Error: {why}")),
        _ => scope.normal("Started", format!("Started container {}", spec.name)),
    }
    let target = Target { container: &container, spec, address: Some(address) };
    if let Some(hook) =
        spec.lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_ref()).filter(|_| run.exit.is_none())
        && let Some(Err(failure)) = abandoned.run_until_cancelled(target.hook(hook)).await
    {
        scope.warning("FailedPostStartHook", format!("PostStartHook failed: {failure}"));
        (run.condemned, run.started) = (Some(StopReason::HookFailed), false);
    }
    Ok(run)
}

async fn prepare(member: &Member, mut labels: Labels, address: Ipv4Addr) -> Result<(Spec, Record), Fault> {
    let Member { scope, spec } = member;
    let (context, pod, folders) = (&scope.context, &*scope.pod, scope.folders());
    let image = image::ensure(member).await?;
    let objects = scope.references.read(env::wanted(spec), false).await?;
    let services = context.services().await;
    let mut links = services.in_namespace(pod.namespace());
    links.retain(|_| pod.spec().enable_service_links != Some(false));
    links.splice(0..0, services.get(&evenkeel_cluster::Key::new("default", "kubernetes")));
    let downward =
        Downward { pod, host_address: context.config.address, pod_address: Some(address), capacity: context.capacity };
    let env = env::resolve(spec, &downward, &objects, &links)?;

    let message_file = folders.termination_message(&spec.name, labels.attempt);
    write_file(&message_file, b"", 0o666)?;
    let hostname = crate::pod::dns::hostname(pod, &context.config);
    let inputs = spec::Inputs {
        pod,
        spec,
        image: &image.config,
        env,
        hostname,
        folders,
        message_file,
        capacity: context.capacity,
    };
    let runtime_spec = Spec { layers: image.layers.clone(), ..inputs.build()? };
    labels.image_id = image.reference.pinned(&image.digest).to_string();
    Ok((runtime_spec, labels.into_record(signal_number(&image.config.stop_signal), pod.grace_seconds())))
}

/// A shim that can't be reached for the moment says nothing about its container, so we ask until we know.
async fn insist<T, F: Future<Output = Result<T, evenkeel_runtime::Error>>>(
    container: &Container,
    ask: impl Fn() -> F,
) -> T {
    loop {
        match ask().await {
            Ok(answer) => return answer,
            Err(error) => tracing::warn!(container = container.id(), %error, "will ask the runtime again"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn observe(member: &Member, container: &Container) -> Run {
    let mut run = Run::new(container.id(), Labels::of(container), &member.spec);
    match insist(container, || container.state()).await {
        State::Running { started_at } => run.started_at = Some(started_at),
        State::Exited(exit) => {
            run.message = termination_message(member, container, &exit).await;
            run.exit = Some(exit);
        }
    }
    run
}

/// Takes over a container that an earlier process started, with the probes' verdicts as that one reported them.
pub(crate) async fn adopt(member: &Member, container: &Container) -> Run {
    let mut run = observe(member, container).await;
    let id = Some(format!("{ID_PREFIX}{}", run.id));
    let mut reported = member.scope.pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    if let Some(status) = reported.find(|status| status.container_id == id) {
        run.started |= status.started == Some(true);
        run.ready |= status.ready;
    }
    run
}

/// Probes a running container until it ends, and reports that too.
pub(crate) async fn watch(
    member: Member,
    container: Container,
    run: Run,
    address: Option<Ipv4Addr>,
    events: mpsc::Sender<Event>,
) {
    let target = Target { container: &container, spec: &member.spec, address };
    let probes = async {
        Box::pin(probe::run(&member.scope, &target, &run, &events)).await;
        std::future::pending().await
    };
    let exit: Exit = tokio::select! {
        exit = insist(&container, || container.wait()) => exit,
        never = probes => never,
    };
    let message = termination_message(&member, &container, &exit).await;
    let _ = events.send(Event::Exited { id: run.id, exit, message }).await;
}

/// Stops a container within `grace`. Without a `reason` it only hastens a stop that is under way.
pub(crate) async fn stop(
    Member { scope, spec }: Member,
    container: Container,
    address: Option<Ipv4Addr>,
    grace: Duration,
    reason: Option<StopReason>,
) {
    let (began, name) = (Instant::now(), &spec.name);
    if let Some(reason) = reason {
        let message = match reason {
            StopReason::PodEnding => format!("Stopping container {name}"),
            StopReason::HookFailed => "FailedPostStartHook".to_owned(),
            StopReason::ImageChanged => format!("Container {name} definition changed, will be restarted"),
            StopReason::Failed(kind) => {
                format!("Container {name} failed {} probe, will be restarted", format!("{kind:?}").to_lowercase())
            }
        };
        scope.normal("Killing", message);
        let target = Target { container: &container, spec: &spec, address };
        if let Some(hook) = spec.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.as_ref())
            && let Ok(Err(failure)) = timeout(grace, target.hook(hook)).await
        {
            scope.warning("FailedPreStopHook", format!("PreStopHook failed: {failure}"));
        }
    }
    insist(&container, || container.stop(grace.saturating_sub(began.elapsed()).max(LEAST_GRACE))).await;
}

async fn termination_message(member: &Member, container: &Container, exit: &Exit) -> Option<String> {
    let file = member.scope.folders().termination_message(&member.spec.name, Labels::of(container).attempt);
    let mut bytes = Vec::new();
    std::fs::File::open(file).ok()?.take(MESSAGE_BYTES).read_to_end(&mut bytes).ok()?;
    if bytes.is_empty()
        && exit.code != 0
        && member.spec.termination_message_policy.as_deref() == Some("FallbackToLogsOnError")
    {
        let options = LogOptions { tail_lines: Some(LOG_MESSAGE_LINES), ..LogOptions::default() };
        let mut log = container.logs(options).await.ok()?;
        while let Some(chunk) = log.next().await.ok()? {
            bytes.extend(chunk);
            bytes.drain(..bytes.len().saturating_sub(LOG_MESSAGE_BYTES));
        }
    }
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
