//! The container of a Build's pod. It runs this very program, which is trusted as the node is, and which runs the
//! build's own steps in containers inside it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use evenkeel_images::{Client, Image, ImageConfig, LocalFile};
use evenkeel_kinds::openshift::build::pod;
use evenkeel_runtime::{Mount, Security, Spec, User};

use super::Member;
use crate::Error;
use crate::fault::Fault;
use crate::layout::{Layout, create_folder, names_in, remove_folder, write_file};
use crate::pod::Scope;

const PROGRAM: &str = "/evenkeel";
/// The cache only grows, so it begins anew this often.
const CACHE_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
const CACHE_BEGAN: &str = "began";
const NETWORK_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

pub(super) fn is_wanted(member: &Member) -> bool {
    member.spec.image.as_deref() == Some(pod::IMAGE)
}

pub(super) async fn image(scope: &Scope) -> Result<Image, Fault> {
    let (context, name) =
        (scope.context.clone(), pod::IMAGE.parse().map_err(|_| Fault::invalid("the image", pod::IMAGE))?);
    let assemble = move || {
        let began = fs::metadata(context.layout.build_cache().join(CACHE_BEGAN)).and_then(|it| it.modified());
        if !began.is_ok_and(|time| time.elapsed().unwrap_or_default() < CACHE_LIFE) {
            create_folder(&context.layout.build_cache(), 0o700)?;
            clear_cache(&context.layout)?;
        }
        let files = [LocalFile { source: "/proc/self/exe".into(), destination: PROGRAM.into() }];
        // A build that is cancelled must not go on to its push.
        let config = ImageConfig {
            stop_signal: "SIGKILL".into(),
            entrypoint: vec![PROGRAM.into(), pod::COMMAND.into()],
            ..ImageConfig::default()
        };
        Ok::<_, Error>(context.images.assemble(&name, &files, config)?)
    };
    Ok(tokio::task::spawn_blocking(assemble).await??)
}

/// Removes the base images and the layers that builds keep, unless a build is running.
pub(crate) fn clear_cache(layout: &Layout) -> Result<(), Error> {
    let folder = layout.build_cache();
    let Some(_lock) = File::open(&folder).ok().filter(|lock| lock.try_lock().is_ok()) else { return Ok(()) };
    let mut parts = names_in(&folder).into_iter().filter(|name| name != CACHE_BEGAN);
    parts.try_for_each(|name| remove_folder(&folder.join(name)))?;
    write_file(&folder.join(CACHE_BEGAN), b"", 0o600)
}

/// Gives the builder its powers. Of the pod's wishes, only its limits, its volumes and the build's variables stay.
pub(super) async fn empower(scope: &Scope, spec: &mut Spec) -> Result<(), Fault> {
    let (context, folders) = (&scope.context, scope.folders());
    // It reaches registries as the node does. Only its steps are on the pod's network.
    let pods_network = spec.network_namespace.replace(Spec::machine_namespace("net")).unwrap_or_default();
    for mount in spec.mounts.iter_mut().filter(|mount| NETWORK_FILES.iter().any(|it| mount.target == Path::new(it))) {
        mount.target = Path::new(pod::NETWORK_FILES).join(mount.target.file_name().unwrap_or_default());
    }
    let policy = folders.registry_policy();
    write_file(&policy, serde_json::json!(context.registries.policy().await).to_string().as_bytes(), 0o600)?;
    let own = [(pods_network, pod::NETWORK), (policy, pod::POLICY), (context.layout.build_cache(), pod::CACHE)];
    spec.mounts.extend(own.map(|(source, target)| Mount { source, target: target.into(), ..Mount::default() }));
    let of_machine = pod::SYSTEM.into_iter().chain(NETWORK_FILES).chain(Client::CERTIFICATE_FOLDERS).map(PathBuf::from);
    let shown = |path: PathBuf| Mount {
        source: path.clone(),
        target: path,
        read_only: true,
        untouchable: true,
        ..Mount::default()
    };
    spec.mounts.extend(of_machine.filter(|path| path.exists()).map(shown));

    spec.env.retain(|entry| entry.starts_with(pod::BUILD));
    spec.env
        .extend(pod::PROXY_VARIABLES.iter().filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))));
    (spec.command, spec.user) = (vec![PROGRAM.into(), pod::COMMAND.into()], User::default());
    spec.security = Security { add_capabilities: vec!["ALL".into()], unmasked: true, ..Security::default() };
    Ok(())
}
