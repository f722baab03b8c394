//! A container that ends because its user may not do something.

use evenkeel_evidence::examination::{At, File, Sight};
use serde_json::{Value, json};

use super::{Container, Owner};
use crate::Code;
use crate::case::Case;
use crate::cause::Cause;
use crate::kinds::{ACCOUNT, POD};
use crate::object::{Json, Object};
use crate::text::{has_any, word};

/// What the C library and the common languages call `EACCES`, `EPERM` and `EROFS`.
const REFUSALS: [&str; 5] =
    ["permission denied", "eacces", "accessdenied", "operation not permitted", "read-only file system"];
/// An earlier refusal was one that the program got over.
const LAST_LINES: usize = 8;
/// An empty volume in the place of one of these would break the container.
const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/etc", "/lib", "/sbin", "/usr", "/var"];
const FOLDER: u32 = 0o040_000;

/// `output` is that of `witness`, which fails alike.
pub(super) fn diagnose<'f>(
    case: &Case<'f>,
    container: Container<'f>,
    witness: Container<'f>,
    output: &[&str],
) -> Option<Cause> {
    let last = &output[output.len().saturating_sub(LAST_LINES)..];
    // A refusal that the program only warns of, or that another fatal error follows, isn't what ended it.
    let line = last.iter().rev().find(|line| has_any(line, &REFUSALS) || has_any(line, &["fatal", "panic"]));
    let line = line.filter(|line| has_any(line, &REFUSALS) && !has_any(line, &["warn", "ignor"]))?;
    let (user, groups) = identity(container);
    let is_read_only = has_any(line, &["read-only file system"]);
    let path = path_in(line).filter(|_| !has_any(line, &["bind", "listen"]));
    // Root is refused only by a mount, and a line without a file may be about a database's or an API's refusal.
    let is_about_port = path.is_none() && last.iter().any(|line| has_any(line, &["bind", "listen"])) && user != Some(0);
    if !is_about_port && (path.is_none() || (user == Some(0) && !is_read_only)) {
        return None;
    }
    let who = user.map_or("its image's user".into(), |user| format!("the user {user}"));
    let (constraint, owner) = (container.pod.annotation("openshift.io/scc"), Owner::of(container.pod));
    let assigned = user.filter(|_| !constraint.is_empty() && !is_read_only).map(|user| {
        format!("The pod runs under the security context constraint (SCC) {constraint}, with the UID {user} and the group 0.")
    });
    let Some(path) = path else {
        let cause =
            container.cause(Code::PermissionDenied, format!("runs as {who}, who may not listen on a port below 1024."));
        let lower =
            json!({"securityContext": {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]}});
        let cause = cause.because(format!("Log: {line}")).because_all(assigned);
        return Some(
            cause.fixed_by(
                "Have it listen on a port such as 8080, or open the low ports to it",
                owner.patch(case, lower),
            ),
        );
    };
    let at = At::PodFile { container: witness.name().into(), path: path.into() };
    let file = case.look(witness.pod, at, "the file's owner").iter().find_map(|seen| match &seen.sight {
        Sight::File(file) => Some(file),
        _ => None,
    });
    let what = match is_read_only {
        true => format!("can't write to {path}, which is on a read-only file system."),
        false => format!("runs as {who}, and is denied permission for {path}."),
    };
    let cause = container.cause(Code::PermissionDenied, what).because_all(assigned);
    let cause = cause
        .because_all(file.filter(|_| !is_read_only).map(|file| ownership(file, user, &groups)))
        .because(format!("Log: {line}"));
    let (advice, command) = fix(case, container, folder_for(path, file), is_read_only);
    Some(cause.fixed_by(advice, command))
}

/// The least that must be writable. A folder at the top of the image holds too much else.
fn folder_for<'a>(path: &'a str, file: Option<&File>) -> &'a str {
    let parent = path.rsplit_once('/').map_or("", |it| it.0);
    let is_folder = file.is_some_and(|file| file.path == path && file.mode & FOLDER != 0);
    let seems_file = path.rsplit('/').next().is_some_and(|name| name.contains('.'));
    if !is_folder && parent.len() > 1 && (seems_file || parent.matches('/').count() > 1) { parent } else { path }
}

/// For a program whose last words are the API's refusal of its service account.
pub(super) fn of_account(case: &Case, pod: &Value, output: &[&str]) -> Option<Cause> {
    let (account, namespace) = (pod["spec"]["serviceAccountName"].text(), pod.namespace());
    let line = output
        .iter()
        .rev()
        .take(LAST_LINES)
        .find(|line| line.contains(&format!("system:serviceaccount:{namespace}:{account}")))?
        .replace(['\\', '"'], "");
    let after = |word: &str| line.split_once(word)?.1.split(' ').next().map(String::from);
    let (verb, resource, group) = (after(" cannot ")?, after(" resource ")?, after(" API group ").unwrap_or_default());
    let summary =
        format!("{} fails because its service account {account} may not {verb} {resource}.", POD.id(pod.name()));
    let (sort, role) = (
        if line.contains("cluster scope") { "clusterrole" } else { "role" },
        word(format!("{account}-{verb}-{}", resource.replace('/', "-"))),
    );
    let create = format!(
        "create {sort} {role} --verb={} --resource={}",
        word(&verb),
        word(format!("{resource}.{group}").trim_end_matches('.'))
    );
    let bind = format!(
        "create {sort}binding {role} --{sort}={role} --serviceaccount={}",
        word(format!("{namespace}:{account}"))
    );
    let cause =
        Cause::named(Code::AccountLacksRight, ACCOUNT.id(account), namespace, summary).because(format!("Log: {line}"));
    Some(cause.fixed_by(
        "If it should have that right, grant just that",
        [create, bind].map(|it| case.command(namespace, it)).join("\n"),
    ))
}

/// The user's number, and the groups.
fn identity(container: Container) -> (Option<i64>, Vec<i64>) {
    let (reported, of_pod) = (&container.status["user"]["linux"], &container.pod["spec"]["securityContext"]);
    let asked = [&container.spec["securityContext"]["runAsUser"], &of_pod["runAsUser"], &reported["uid"]];
    let groups = reported["supplementalGroups"].items().iter().chain([&reported["gid"], &of_pod["fsGroup"]]);
    (asked.into_iter().find_map(Value::as_i64), groups.filter_map(Value::as_i64).collect())
}

/// The last path in a line: a program names itself first.
fn path_in(line: &str) -> Option<&str> {
    let words =
        line.split([' ', '"', '\'', '(', ')', ',', '`', '‘', '’']).map(|word| word.trim_end_matches([':', '.']));
    let paths: Vec<_> =
        words.filter(|word| word.contains('/') && !word.contains("://") && !word.contains(char::is_control)).collect();
    let is_relative = |word: &&&str| word.starts_with(|it: char| it.is_alphabetic() || it == '.');
    paths.iter().rfind(|word| word.starts_with('/')).or(paths.iter().rfind(is_relative)).copied()
}

fn ownership(file: &File, user: Option<i64>, groups: &[i64]) -> String {
    let File { path, owner, group, mode } = file;
    let shift = if user == Some((*owner).into()) { 6 } else { 3 * u32::from(groups.contains(&(*group).into())) };
    let rights = match (mode >> shift) & 0o6 {
        0o6 | 0o2 => "",
        0o4 => ", so that user can't write to it",
        _ => ", so that user can neither read nor write it",
    };
    let root = if *owner == 0 { " (root)" } else { "" };
    format!("{path} has the owner {owner}{root}, the group {group} and the mode {:04o}{rights}.", mode & 0o7777)
}

/// Never more privilege.
fn fix(case: &Case, container: Container, folder: &str, is_read_only: bool) -> (String, String) {
    let owner = Owner::of(container.pod);
    let mut mounts = container.spec["volumeMounts"].items().iter();
    if let Some(mount) = mounts.find(|it| std::path::Path::new(folder).starts_with(it["mountPath"].text())) {
        let advice = format!(
            "It is on the volume {}. Mount that for writing, with an fsGroup, or write elsewhere",
            mount["name"].text()
        );
        return (advice, owner.command(case, "edit", ""));
    }
    let rebuild = format!("Build the image with `RUN chgrp -R 0 {0} && chmod -R g=u {0}`", word(folder));
    let advice = match (SYSTEM_FOLDERS.contains(&folder), is_read_only) {
        (true, true) => return ("Have it write to a volume instead".into(), owner.command(case, "edit", "")),
        (true, false) => {
            return (
                format!("{rebuild}, or better have it write to /tmp or a volume"),
                owner.command(case, "edit", ""),
            );
        }
        (false, true) => "If the folder may start empty, mount a writable one there".into(),
        (false, false) => format!("{rebuild}. Or, if the folder may start empty, mount a writable one there"),
    };
    let mounted = json!({"name": container.name(), "volumeMounts": [{"name": "writable", "mountPath": folder}]});
    let list = if container.is_init { "initContainers" } else { "containers" };
    (advice, owner.patch(case, json!({"volumes": [{"name": "writable", "emptyDir": {}}], list: [mounted]})))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_found_in_common_programs_lines() {
        for (line, expected) in [
            (
                r#"2027/01/01 [emerg] mkdir() "/var/cache/nginx/client_temp" failed (13: Permission denied)"#,
                Some("/var/cache/nginx/client_temp"),
            ),
            ("/bin/sh: can't create /etc/app.conf: Permission denied", Some("/etc/app.conf")),
            ("PermissionError: [Errno 13] Permission denied: 'logs/app.log'", Some("logs/app.log")),
            ("2027/01/01 open /data/db: permission denied", Some("/data/db")),
            ("GET https://example.com/a: permission denied for table users", None),
        ] {
            assert_eq!(path_in(line), expected);
        }
    }
}
