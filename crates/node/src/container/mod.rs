//! The tasks that act on one container of a pod: start, adopt, watch, resize and stop.

pub(crate) mod builder;
mod dial;
mod env;
mod grpc;
mod handler;
pub(crate) mod http;
mod image;
mod labels;
pub(crate) mod pause;
pub(crate) mod post_start;
pub(crate) mod probe;
pub(crate) mod resources;
pub(crate) mod security;
mod spec;
mod stop;

use std::io::Read;
use std::net::Ipv4Addr;
use std::time::Duration;

use evenkeel_runtime::{Cause, Container, Exit, LogOptions, Processes, Record, Spec, State, signal_number};
use k8s_openapi::api::core::v1 as api;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::handler::Target;
pub(crate) use self::labels::Labels;
pub(crate) use self::spec::is_read_only_below;
pub(crate) use self::stop::{Stop, stop, stop_all};
use crate::fault::{Fault, lines};
use crate::layout::write_file;
use crate::pod::downward::Downward;
use crate::pod::state::{Event, Role, Run, StopReason};
use crate::pod::{PodExt, Scope};
use crate::recall;

/// What a container's ID begins with in the API.
pub(crate) const ID_PREFIX: &str = "evenkeel://";
/// The label that holds the resources that a container started with, and the note of those that it got later.
const RESOURCES: &str = "resources";
const SERVICES_PATIENCE: Duration = Duration::from_secs(2);
const MESSAGE_BYTES: u64 = 4096;
const LOG_MESSAGE_BYTES: usize = 2048;
const LOG_MESSAGE_LINES: usize = 80;

/// A container of a pod's spec.
pub(crate) struct Member {
    pub(crate) scope: Scope,
    pub(crate) spec: api::Container,
    pub(crate) role: Role,
}

/// Pulls, configures and starts the container. Fails without a fault if it was abandoned before anything ran.
pub(crate) async fn start(
    member: &Member,
    labels: Labels,
    address: Ipv4Addr,
    abandoned: &CancellationToken,
) -> Result<Run, Option<Fault>> {
    let Member { scope, spec, .. } = member;
    let announce = |fault: Fault| {
        match &fault {
            Fault::Pull { image, cause } => {
                scope.warning("Failed", format!("Failed to pull image {image:?}:{}", lines(cause)))
            }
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
    let (mut runtime_spec, record) = prepared.ok_or(None)?.map_err(announce)?;
    if pause::is_wanted(&scope.pod) {
        runtime_spec.processes = Processes::Of(Box::pin(pause::ensure(scope)).await.map_err(announce)?);
    }
    let container = scope.context.runtime.start(runtime_spec, record).await.map_err(|error| announce(error.into()))?;
    scope.context.add_container(container.clone());

    let run = observe(member, &container).await;
    scope.normal("Created", format!("Created container: {}", spec.name));
    match run.exit.as_ref().map(|exit| &exit.cause) {
        Some(Cause::StartFailed(why)) => scope.warning("Failed", format!("Error: {why}")),
        _ => scope.normal("Started", format!("Started container {}", spec.name)),
    }
    Ok(post_start::run(member, &container, run, Some(address), abandoned).await)
}

async fn prepare(member: &Member, mut labels: Labels, address: Ipv4Addr) -> Result<(Spec, Record), Fault> {
    let Member { scope, spec, .. } = member;
    let (context, pod, folders) = (&scope.context, &*scope.pod, scope.folders());
    let builds = builder::is_wanted(member);
    let image = if builds { builder::image(scope).await? } else { image::ensure(member).await? };
    crate::volumes::host::check(scope, spec).await?;
    let env = match recall::env(scope, &spec.name) {
        Some(last) if !context.has_reached_api() => last,
        last => match (environment(member, address).await, last) {
            (Err(Fault::Unreadable { .. }), Some(last)) => last,
            (fresh, _) => fresh?,
        },
    };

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
    let mut runtime_spec = Spec { layers: image.layers.clone(), ..inputs.build()? };
    runtime_spec.security.seccomp_profile = security::seccomp_profile(pod, spec, &context.layout.seccomp_profiles())?;
    runtime_spec.processes = processes(member)?;
    if builds {
        builder::empower(scope, &mut runtime_spec).await?;
    }
    labels.image_id = image::id(&image);
    let mut record = Record {
        stop_signal: signal_number(&image.config.stop_signal),
        grace_seconds: pod.grace_seconds(),
        group: runtime_spec.group_limits.is_some().then(|| pod.uid().to_owned()),
        ..labels.into_record()
    };
    record.labels.extend(stop::labels(member, address));
    record.labels.extend(post_start::label(spec));
    Ok((runtime_spec, record))
}

async fn environment(Member { scope, spec, .. }: &Member, address: Ipv4Addr) -> Result<env::Env, Fault> {
    let (context, pod) = (&scope.context, &*scope.pod);
    let objects = scope.references.read(env::wanted(spec), false).await?;
    let mut links = Vec::new();
    // Only a static pod can be here before the Services are, and it must start while the API is away.
    if let Ok(services) = tokio::time::timeout(SERVICES_PATIENCE, context.services()).await {
        links.extend(services.get(&evenkeel_cluster::Key::new("default", "kubernetes")));
        links.extend(
            services
                .in_namespace(pod.namespace())
                .into_iter()
                .filter(|_| pod.spec().enable_service_links != Some(false)),
        );
    }
    let downward = Downward {
        pod,
        host_address: context.config.address,
        pod_address: Some(address),
        capacity: context.allocatable(),
    };
    let env = env::resolve(spec, &downward, &objects, &links)?;
    recall::keep_env(scope, &spec.name, &env);
    Ok(env)
}

/// Whose processes the container sees, in a pod that has no pause process.
fn processes(Member { scope, spec, .. }: &Member) -> Result<Processes, Fault> {
    let pod = scope.pod.spec();
    let own = pod.ephemeral_containers.iter().flatten().find(|one| one.name == spec.name);
    match own.and_then(|own| own.target_container_name.as_ref()).filter(|name| !name.is_empty()) {
        _ if pod.host_pid == Some(true) => Ok(Processes::Machine),
        Some(target) if !pause::is_wanted(&scope.pod) => {
            let all = scope.context.containers_of(scope.pod.uid()).into_iter().map(|one| (Labels::of(&one), one));
            let latest = all.filter(|(labels, _)| labels.name == *target).max_by_key(|(labels, _)| labels.attempt);
            let running = latest.filter(|(_, one)| !one.has_ended()).ok_or_else(|| Fault::NoTarget(target.clone()))?;
            Ok(Processes::Of(running.1.id().into()))
        }
        _ => Ok(Processes::Own),
    }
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
    run.ready &= probe::awaited_ports(&member.scope.pod, &member.spec).is_empty();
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
    run.condemned = stop::reason(container).filter(|reason| *reason != StopReason::PodEnding);
    if let Some(status) = reported(member, &run) {
        run.started |= status.started == Some(true);
        run.ready |= status.ready;
    }
    run
}

fn reported<'a>(member: &'a Member, run: &Run) -> Option<&'a api::ContainerStatus> {
    let id = Some(format!("{ID_PREFIX}{}", run.id));
    member.scope.pod.container_statuses().find(|status| status.container_id == id)
}

/// Probes a running container until it ends, and reports that too.
pub(crate) async fn watch(
    member: Member,
    container: Container,
    run: Run,
    address: Option<Ipv4Addr>,
    events: mpsc::Sender<Event>,
) {
    let target = Target::new(&container, &member.spec, address);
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

/// Gives a running container the resources of its spec, and returns them.
pub(crate) async fn resize(member: &Member, container: &Container) -> Result<api::ResourceRequirements, Fault> {
    let Member { scope, spec, .. } = member;
    let wanted = spec.resources.clone().unwrap_or_default();
    let outcome = container.resize(resources::limits(&scope.pod, spec, scope.context.capacity)).await;
    match outcome.and_then(|()| container.note(RESOURCES, &wanted)) {
        Ok(()) => scope.normal("ResizeCompleted", format!("Resized container {}", spec.name)),
        Err(error) => {
            scope.warning("ResizeError", format!("Cannot resize container {}: {error}", spec.name));
            return Err(error.into());
        }
    }
    Ok(wanted)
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
