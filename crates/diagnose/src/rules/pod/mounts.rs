//! A container that fails because of what is mounted into it, or of how little it is allowed.

use evenkeel_schema::Quantity;
use serde_json::{Value, json};

use super::{Container, Owner};
use crate::Code;
use crate::case::Case;
use crate::cause::Cause;
use crate::kinds::{CONFIG_MAP, Kind, SECRET};
use crate::object::{Json, Object};
use crate::text::{listed, nearest, word};

/// No program starts in less.
const LEAST_MEMORY: i64 = 512 << 10;
const PROGRAM_FOLDERS: [&str; 7] = ["/", "/bin", "/sbin", "/usr", "/usr/bin", "/usr/local", "/usr/local/bin"];

/// For a container that has failed. `could_not_run` if its program was never started.
pub(super) fn diagnose(case: &Case, container: Container, could_not_run: bool) -> Option<Cause> {
    let volumes = container.pod["spec"]["volumes"].items();
    let mounts = container.spec["volumeMounts"].items().iter();
    let mut mounted = mounts.filter_map(|mount| Some((mount, volumes.iter().find(|it| it["name"] == mount["name"])?)));
    tiny_limit(case, container)
        .or_else(|| mounted.find_map(|(mount, volume)| of_mount(case, container, mount, volume, could_not_run)))
}

fn tiny_limit(case: &Case, container: Container) -> Option<Cause> {
    let limit = container.spec["resources"]["limits"]["memory"].as_str()?;
    let bytes = Some(Quantity::parse(limit).ok()?.whole()).filter(|bytes| *bytes < LEAST_MEMORY)?;
    let meant =
        format!("{}Mi", limit.trim_end_matches(char::is_alphabetic).parse::<u32>().unwrap_or(128).clamp(16, 4096));
    let cause = container.cause(Code::OutOfMemory, format!("can't start within its memory limit of {limit}."));
    let cause = cause.because(format!(
        "That is {}. A lower-case m means thousandths, and Mi means mebibytes.",
        crate::text::count(bytes, "byte")
    ));
    Some(cause.fixed_by("Correct the unit", container.patch(case, json!({"resources": {"limits": {"memory": meant}}}))))
}

fn of_mount(case: &Case, container: Container, mount: &Value, volume: &Value, could_not_run: bool) -> Option<Cause> {
    let (name, at, owner) =
        (volume["name"].text(), mount["mountPath"].text().trim_end_matches('/'), Owner::of(container.pod));
    let (kind, field) = if volume["secret"].is_object() { (SECRET, "secret") } else { (CONFIG_MAP, "configMap") };
    let source = &volume[field];
    let object = case
        .find(kind, container.pod.namespace(), source["secretName"].as_str().unwrap_or(source["name"].text()))
        .present();
    let keys = object
        .filter(|_| source["items"].is_blank())
        .map(|it| Vec::from_iter(it["data"].entries().chain(it["binaryData"].entries()).map(|(key, _)| &**key)));
    if let (Some(object), Some(keys), Some(wanted)) = (object, &keys, mount["subPath"].as_str())
        && !keys.contains(&wanted)
    {
        return Some(no_such_key(case, container, mount, (kind, object), keys, wanted));
    }
    let program = container.spec["command"][0].text();
    let file = if program == at {
        mount["subPath"].as_str()
    } else {
        program.strip_prefix(at).and_then(|rest| rest.strip_prefix('/'))
    };
    let (cause, script) = (
        |what: String| container.cause(Code::CannotStart, what),
        object.zip(file).and_then(|(object, file)| object["data"][file].as_str()),
    );
    match script {
        Some(_) if source["defaultMode"].int() & 0o111 == 0 && source["items"].is_blank() => {
            let patch = owner.patch(case, json!({"volumes": [{"name": name, field: {"defaultMode": 0o755}}]}));
            let cause =
                cause(format!("can't run {program}, because the files of the volume {name} aren't executable."));
            Some(
                cause
                    .because(format!("The volume's defaultMode is {:04o}.", source["defaultMode"].int()))
                    .fixed_by("Make them executable", patch),
            )
        }
        Some(script)
            if script.starts_with("#!") && script.split('\n').next().is_some_and(|line| line.ends_with('\r')) =>
        {
            let id = word(kind.id(object?.name()));
            let pipe = format!(
                r"{} | sed 's/\\r\\n/\\n/g' | {}",
                case.command(container.pod.namespace(), format!("get {id} -o json")),
                case.command(container.pod.namespace(), "replace -f -")
            );
            let cause = cause(format!("can't run {program}, because that script has Windows line ends."));
            Some(
                cause
                    .because("Its #! line ends in a carriage return, so no such interpreter is found.")
                    .fixed_by("Convert the line ends", pipe),
            )
        }
        None if could_not_run
            && (file.is_some() || PROGRAM_FOLDERS.contains(&at))
            && (volume["emptyDir"].is_object() || keys.is_some()) =>
        {
            let cause =
                cause(format!("can't find its program, because the volume {name} hides what the image has in {at}."));
            Some(
                cause
                    .because(format!("The volume is mounted at {at}."))
                    .fixed_by("Mount it elsewhere, or mount single files by subPath", owner.command(case, "edit", "")),
            )
        }
        _ => None,
    }
}

/// A `subPath` names a key that the ConfigMap or Secret doesn't have.
fn no_such_key(
    case: &Case,
    container: Container,
    mount: &Value,
    (kind, object): (Kind, &Value),
    keys: &[&str],
    wanted: &str,
) -> Cause {
    let (name, at) = (mount["name"].text(), mount["mountPath"].text());
    let summary =
        format!("The {} {} has no key {wanted:?}, so an empty folder is mounted at {at}.", kind.name, object.name());
    let meant = nearest(wanted, keys.iter().copied()).into_iter().next().or(keys.first().map(ToString::to_string));
    let patch = container.patch(case, json!({"volumeMounts": [{"mountPath": at, "subPath": meant}]}));
    Cause::new(Code::KeyMissing, kind, object, summary)
        .because(format!("It is the subPath of the volume {name}. The keys are: {}.", listed(keys)))
        .fixed_by("Name a key that it has", patch)
}
