//! Joins a pod's container and its image into what the runtime is asked to start. Pure.

use std::path::{Path, PathBuf};

use evenkeel_images::ImageConfig;
use evenkeel_runtime::{Mount, Propagation, Spec, User};
use k8s_openapi::api::core::v1::{Container, Pod, VolumeMount};

use super::env::{Budget, Env, expand};
use super::{resources, security};
use crate::fault::{Fault, RootReason};
use crate::host::Capacity;
use crate::layout::PodFolders;
use crate::pod::PodExt;
use crate::volumes;

const MAX_PATH_BYTES: usize = 4096;

pub(super) struct Inputs<'a> {
    pub(super) pod: &'a Pod,
    pub(super) spec: &'a Container,
    pub(super) image: &'a ImageConfig,
    pub(super) env: Env,
    pub(super) hostname: String,
    pub(super) folders: PodFolders,
    pub(super) message_file: PathBuf,
    pub(super) capacity: Capacity,
}

impl Inputs<'_> {
    /// All but the layers, a seccomp profile's text and the process namespace.
    pub(super) fn build(&self) -> Result<Spec, Fault> {
        let working_dir =
            self.spec.working_dir.as_ref().filter(|dir| !dir.is_empty()).unwrap_or(&self.image.working_dir);
        let from_image = self.image.env.iter().filter_map(|entry| entry.split_once('='));
        let own = self.env.iter().map(|(name, value)| (&**name, &**value));
        let env: std::collections::BTreeMap<_, _> =
            from_image.chain([("HOSTNAME", &*self.hostname)]).chain(own).collect();
        Ok(Spec {
            command: self.command()?,
            env: env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            working_dir: working_dir.into(),
            user: self.user()?,
            mounts: self.mounts()?,
            limits: resources::limits(self.pod, self.spec, self.capacity),
            group_limits: resources::group_limits(self.pod),
            security: security::of(self.pod, self.spec),
            stdin: self.spec.stdin == Some(true),
            terminal: self.spec.tty == Some(true),
            ..in_namespaces(self.pod, &self.folders)
        })
    }

    fn command(&self) -> Result<Vec<String>, Fault> {
        let mut budget = Budget::default();
        let mut expanded = |words: &Option<Vec<String>>| -> Result<Vec<String>, Fault> {
            words.iter().flatten().map(|word| budget.spend(expand(word, &self.env)?)).collect()
        };
        let (command, args) = (expanded(&self.spec.command)?, expanded(&self.spec.args)?);
        let entrypoint = if self.image.entrypoint == [""] { &[][..] } else { &self.image.entrypoint };
        let words = match (&command[..], &args[..]) {
            ([], []) => [entrypoint, &self.image.cmd].concat(),
            ([], args) => [entrypoint, args].concat(),
            (command, args) => [command, args].concat(),
        };
        if words.is_empty() { Err(Fault::NoCommand) } else { Ok(words) }
    }

    fn user(&self) -> Result<User, Fault> {
        let (own, shared) = (self.spec.security_context.as_ref(), self.pod.spec().security_context.as_ref());
        let uid = own.and_then(|it| it.run_as_user).or(shared.and_then(|it| it.run_as_user));
        let gid = own.and_then(|it| it.run_as_group).or(shared.and_then(|it| it.run_as_group));
        let (image_user, image_group) = self.image.user.split_once(':').unwrap_or((&self.image.user, ""));
        if own.and_then(|it| it.run_as_non_root).or(shared.and_then(|it| it.run_as_non_root)) == Some(true) {
            match (uid, image_user.parse::<u32>()) {
                (Some(0), _) => return Err(Fault::MayBeRoot(RootReason::Asked)),
                (Some(_), _) | (None, Ok(1..)) => {}
                (None, Err(_)) if !image_user.is_empty() => {
                    return Err(Fault::MayBeRoot(RootReason::Named(image_user.into())));
                }
                (None, _) => return Err(Fault::MayBeRoot(RootReason::Image)),
            }
        }
        let image_group = (uid.is_none() && !image_group.is_empty()).then(|| image_group.to_owned());
        let extra = shared.iter().flat_map(|it| it.supplemental_groups.iter().flatten().chain(&it.fs_group));
        Ok(User {
            user: uid.map_or_else(|| image_user.to_owned(), |uid| uid.to_string()),
            group: gid.map(|gid| gid.to_string()).or(image_group),
            extra_groups: extra
                .map(|gid| (*gid).try_into().map_err(|_| Fault::invalid("the group", gid)))
                .collect::<Result<_, _>>()?,
            ignore_image_groups: shared.is_some_and(|it| it.supplemental_groups_policy.as_deref() == Some("Strict")),
        })
    }

    fn mounts(&self) -> Result<Vec<Mount>, Fault> {
        let mut mounts: Vec<Mount> =
            self.spec.volume_mounts.iter().flatten().map(|mount| self.volume(mount)).collect::<Result<_, _>>()?;
        let read_only_root = security::of(self.pod, self.spec).read_only_root;
        let shared_memory = if self.pod.spec().host_ipc == Some(true) {
            "/dev/shm".into()
        } else {
            self.folders.shared().shared_memory()
        };
        let message_path = self.spec.termination_message_path.as_deref().unwrap_or_default();
        for (source, target, read_only) in [
            (self.folders.hosts(), "/etc/hosts", false),
            (self.folders.hostname(), "/etc/hostname", read_only_root),
            (self.folders.resolv_conf(), "/etc/resolv.conf", read_only_root),
            (shared_memory, "/dev/shm", false),
            (self.message_file.clone(), message_path, false),
        ] {
            if !target.is_empty() && !mounts.iter().any(|mount| mount.target == Path::new(target)) {
                mounts.push(Mount { source, target: target.into(), read_only, ..Mount::default() });
            }
        }
        Ok(mounts)
    }

    fn volume(&self, mount: &VolumeMount) -> Result<Mount, Fault> {
        let volume = self.pod.spec().volumes.iter().flatten().find(|volume| volume.name == mount.name);
        let volume = volume.ok_or_else(|| Fault::invalid("the volume name", &mount.name))?;
        let sub_path = match mount.sub_path_expr.as_deref().filter(|text| !text.is_empty()) {
            Some(expression) => expand(expression, &self.env)?,
            None => mount.sub_path.clone().unwrap_or_default(),
        };
        let unresolved = mount.sub_path_expr.is_some() && sub_path.contains("$(");
        if sub_path.len() > MAX_PATH_BYTES {
            return Err(Fault::TooLarge("a sub-path"));
        }
        if unresolved || !volumes::stays_inside(&sub_path) {
            return Err(Fault::invalid("the sub-path", sub_path));
        }
        let read_only = mount.read_only == Some(true) || !volumes::is_writable(volume);
        Ok(Mount {
            source: volumes::folder(&self.folders, volume),
            sub_path: (!sub_path.is_empty()).then(|| sub_path.into()),
            target: mount.mount_path.clone().into(),
            read_only,
            untouchable: read_only && volumes::host::is_on_host(volume),
            read_only_below: is_read_only_below(mount),
            propagation: match mount.mount_propagation.as_deref() {
                Some("HostToContainer") => Propagation::Inward,
                Some("Bidirectional") => Propagation::Both,
                _ => Propagation::None,
            },
        })
    }
}

/// An empty spec, in the namespaces that a pod's containers share.
pub(super) fn in_namespaces(pod: &Pod, folders: &PodFolders) -> Spec {
    let either = |on_host: bool, kind, own| Some(if on_host { Spec::machine_namespace(kind) } else { own });
    Spec {
        network_namespace: either(pod.on_host_network(), "net", folders.network_namespace()),
        uts_namespace: either(pod.on_host_network(), "uts", folders.shared().uts_namespace()),
        ipc_namespace: either(pod.spec().host_ipc == Some(true), "ipc", folders.shared().ipc_namespace()),
        ..Spec::default()
    }
}

/// Every kernel that the node runs on can do this, so `IfPossible` means yes.
pub(crate) fn is_read_only_below(mount: &VolumeMount) -> bool {
    mount.read_only == Some(true) && matches!(mount.recursive_read_only.as_deref(), Some("Enabled" | "IfPossible"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn build(mut container: Value, image_user: &str) -> Result<Spec, String> {
        container["name"] = json!("a");
        let volumes = json!([{"name": "scratch", "emptyDir": {}}, {"name": "settings", "configMap": {"name": "c"}}]);
        let pod = crate::testing::pod(&json!({"containers": [container], "volumes": volumes}));
        let image = json!({"User": image_user, "Entrypoint": ["entry"], "Cmd": ["cmd"], "Env": ["A=image", "B=image"]});
        let inputs = Inputs {
            pod: &pod,
            spec: &pod.spec().containers[0],
            image: &serde_json::from_value(image).unwrap(),
            env: Env::from([("A".into(), "own".into()), ("UP".into(), "..".into())]),
            hostname: "web".into(),
            folders: PodFolders { disk: "/disk".into(), memory: "/memory".into() },
            message_file: "/message".into(),
            capacity: Capacity::default(),
        };
        inputs.build().map_err(|fault| fault.to_string())
    }

    #[test]
    fn the_pod_overrides_the_image() {
        for (container, expected) in [
            (json!({}), "entry cmd"),
            (json!({"args": ["$(A)", "$(B)"]}), "entry own $(B)"),
            (json!({"command": ["run"]}), "run"),
            (json!({"command": ["run"], "args": ["x"]}), "run x"),
        ] {
            assert_eq!(build(container, "").unwrap().command.join(" "), expected);
        }
        assert_eq!(build(json!({}), "").unwrap().env, ["A=own", "B=image", "HOSTNAME=web", "UP=.."]);
    }

    #[test]
    fn run_as_non_root_demands_proof() {
        for (security, image_user, expected) in [
            (json!({}), "web:staff", "web:staff"),
            (json!({"runAsUser": 5}), "web:staff", "5:"),
            (json!({"runAsGroup": 6}), "web:staff", "web:6"),
            (json!({"runAsNonRoot": true}), "7", "7:"),
            (json!({"runAsNonRoot": true, "runAsUser": 5}), "", "5:"),
            (json!({"runAsNonRoot": true, "runAsUser": 0}), "7", "its runAsUser is 0"),
            (json!({"runAsNonRoot": true}), "", "image will run as root"),
            (json!({"runAsNonRoot": true}), "00:5", "image will run as root"),
            (json!({"runAsNonRoot": true}), "web", "non-numeric user (web), cannot verify user is non-root"),
        ] {
            let found = build(json!({"securityContext": security}), image_user).map_or_else(
                |fault| fault,
                |spec| format!("{}:{}", spec.user.user, spec.user.group.unwrap_or_default()),
            );
            assert!(found.ends_with(expected), "{security} {image_user}: {found}");
        }
    }

    #[test]
    fn mounts_stay_inside_their_volumes() {
        for (mut mount, expected) in [
            (json!({"name": "scratch", "subPathExpr": "$(A)/x"}), r#"/disk/volumes/scratch Some("own/x") false"#),
            (json!({"name": "settings"}), "/memory/volumes/settings None true"),
            (json!({"name": "scratch", "subPathExpr": "$(UP)/x"}), r#"the sub-path "../x" is not valid"#),
            (json!({"name": "scratch", "subPathExpr": "$(NONE)"}), r#"the sub-path "$(NONE)" is not valid"#),
            (json!({"name": "scratch", "subPath": "/etc"}), r#"the sub-path "/etc" is not valid"#),
        ] {
            mount["mountPath"] = json!("/data");
            let show = |m: &Mount| format!("{} {:?} {}", m.source.display(), m.sub_path, m.read_only);
            let found =
                build(json!({"volumeMounts": [mount]}), "").map_or_else(|fault| fault, |spec| show(&spec.mounts[0]));
            assert_eq!(found, expected);
        }
    }
}
