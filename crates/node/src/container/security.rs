//! A container's confinement, from its own security context and its pod's.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use evenkeel_runtime::{AppArmor, Security, check_seccomp_profile};
use k8s_openapi::api::core::v1::{Container, Pod, SeccompProfile};

use crate::fault::Fault;
use crate::pod::PodExt;
use crate::{Error, volumes};

const MAX_PROFILE_BYTES: u64 = 1 << 20;

/// All but the text of a seccomp profile.
pub(super) fn of(pod: &Pod, spec: &Container) -> Security {
    let own = spec.security_context.clone().unwrap_or_default();
    let capabilities = own.capabilities.unwrap_or_default();
    Security {
        add_capabilities: capabilities.add.unwrap_or_default(),
        drop_capabilities: capabilities.drop.unwrap_or_default(),
        no_new_privileges: own.allow_privilege_escalation == Some(false),
        read_only_root: own.read_only_root_filesystem == Some(true),
        seccomp: seccomp(pod, spec).is_some(),
        seccomp_profile: None,
        app_armor: app_armor(pod, spec),
        unmasked: own.proc_mount.as_deref() == Some("Unmasked"),
        privileged: is_privileged(spec),
    }
}

fn is_privileged(spec: &Container) -> bool {
    spec.security_context.as_ref().is_some_and(|it| it.privileged == Some(true))
}

fn seccomp<'a>(pod: &'a Pod, spec: &'a Container) -> Option<&'a SeccompProfile> {
    let own = spec.security_context.as_ref().and_then(|it| it.seccomp_profile.as_ref());
    let profile = own.or_else(|| pod.spec().security_context.as_ref()?.seccomp_profile.as_ref());
    // A privileged container runs without the default filter, but one that was written for it holds.
    profile.filter(|it| it.type_ == "Localhost" || (it.type_ != "Unconfined" && !is_privileged(spec)))
}

pub(crate) fn app_armor(pod: &Pod, spec: &Container) -> Option<AppArmor> {
    let own = spec.security_context.as_ref().and_then(|it| it.app_armor_profile.as_ref());
    let profile = own.or_else(|| pod.spec().security_context.as_ref()?.app_armor_profile.as_ref())?;
    match &*profile.type_ {
        "Unconfined" => None,
        "Localhost" => Some(AppArmor::Named(profile.localhost_profile.clone().unwrap_or_default())),
        _ => (!is_privileged(spec)).then_some(AppArmor::Default),
    }
}

/// Reads the container's `Localhost` profile from `folder`, if it names one.
pub(super) fn seccomp_profile(pod: &Pod, spec: &Container, folder: &Path) -> Result<Option<String>, Fault> {
    let Some(profile) = seccomp(pod, spec).filter(|profile| profile.type_ == "Localhost") else { return Ok(None) };
    let name = profile.localhost_profile.clone().unwrap_or_default();
    if !volumes::stays_inside(&name) {
        return Err(Fault::invalid("the seccomp profile", name));
    }
    let (path, mut text) = (folder.join(&name), String::new());
    let read = std::fs::File::open(&path).and_then(|file| file.take(MAX_PROFILE_BYTES).read_to_string(&mut text));
    let checked = read.map_err(Error::file("read", &path)).and_then(|_| Ok(check_seccomp_profile(&text)?));
    checked.map(|()| Some(text)).map_err(|cause| Fault::Seccomp { name, cause: Arc::new(cause) })
}
