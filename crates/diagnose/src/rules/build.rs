//! Why a Build fails or waits, and why an image stream has no image for a tag.

use evenkeel_kinds::openshift::build::{CONFIG_NAME, NUMBER, POD_NAME};
use serde_json::Value;

use super::pod;
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes};
use crate::kinds::{BUILD, BUILD_CONFIG, IMAGE_STREAM, POD};
use crate::object::{Json, Object};
use crate::text::{has_any, listed, nearest, word};
use crate::{Code, Stage, Standing};

/// For an import or a first build to begin.
const PATIENCE_SECONDS: i64 = 3;

pub(super) fn diagnose<'f>(case: &Case<'f>, build: &'f Value) -> Causes {
    case.once(BUILD, build, || {
        let (id, status) = (BUILD.id(build.name()), &build["status"]);
        let causes = match status["phase"].text() {
            "Failed" | "Error" => vec![failed(case, build, "has failed")],
            "New" => waiting(case, build),
            "Pending" => case
                .find(POD, build.namespace(), build.annotation(POD_NAME))
                .present()
                .map(|pod| pod::diagnose_all(case, &[pod]))
                .unwrap_or_default(),
            _ => Vec::new(),
        };
        if causes.is_empty() {
            let standing = if matches!(status["phase"].text(), "Complete" | "Cancelled") {
                Standing::Working
            } else {
                Standing::Waiting
            };
            case.link(Stage::Image, standing, format!("{id} is {}", status["phase"].text().to_lowercase()));
        }
        causes
    })
}

fn failed(case: &Case, build: &Value, what: &str) -> Cause {
    let (id, status) = (BUILD.id(build.name()), &build["status"]);
    let cause = Cause::new(Code::BuildFailed, BUILD, build, format!("{id} {what}: {}", status["message"].text()));
    let lines: Vec<_> = status["logSnippet"].text().lines().filter(|line| !line.trim().is_empty()).collect();
    let cause =
        cause.because_all(pod::last_lines(&lines)).because(format!("Its reason is {}.", status["reason"].text()));
    let again = match build.annotation(CONFIG_NAME) {
        "" => format!("start-build --from-build={}", build.name()),
        config => format!("start-build {}", word(config)),
    };
    let show = if lines.is_empty() { format!("describe {id}") } else { format!("logs {id}") };
    cause.fixed_by(
        "Correct what it complains of, and build again",
        [show, again].map(|it| case.command(build.namespace(), it)).join("\n"),
    )
}

fn waiting<'f>(case: &Case<'f>, build: &'f Value) -> Causes {
    let (reason, message) = (build["status"]["reason"].text(), build["status"]["message"].text());
    let bases = of_base(case, build);
    match () {
        () if !bases.is_empty()
            || reason.is_empty()
            || case.age(&build["metadata"]["creationTimestamp"]) < PATIENCE_SECONDS =>
        {
            bases
        }
        () if has_any(message, &["forbidden", "quota"]) => {
            super::workload::refusal::explain(case, BUILD, build, message)
        }
        // Its base is on its way.
        () if reason == "InvalidImageReference" => Vec::new(),
        () if reason == "InvalidOutputReference" => {
            let stream = build["spec"]["output"]["to"]["name"].text().split(':').next().unwrap_or_default();
            let create = case.command(build.namespace(), format!("create imagestream {}", word(stream)));
            vec![failed(case, build, "can't start").fixed_by("Create the image stream that it pushes to", create)]
        }
        () => vec![failed(case, build, "can't start")],
    }
}

/// Of the image that a Build or a BuildConfig starts from.
fn of_base(case: &Case, object: &Value) -> Causes {
    let bases = object["spec"]["strategy"]
        .entries()
        .map(|(_, strategy)| &strategy["from"])
        .filter(|from| from["kind"] == "ImageStreamTag");
    bases
        .flat_map(|from| of_tag(case, from["namespace"].as_str().unwrap_or(object.namespace()), from["name"].text()))
        .collect()
}

pub(super) fn of_config<'f>(case: &Case<'f>, config: &'f Value) -> Causes {
    case.once(BUILD_CONFIG, config, || {
        let builds =
            case.each(BUILD, config.namespace()).filter(|build| build.annotation(CONFIG_NAME) == config.name());
        let latest = builds.max_by_key(|build| build.annotation(NUMBER).parse::<u64>().unwrap_or(0));
        latest.map_or_else(|| of_base(case, config), |build| diagnose(case, build))
    })
}

/// Of each tag that it is meant to have.
pub(super) fn of_stream(case: &Case, stream: &Value) -> Causes {
    let built = case
        .each(BUILD_CONFIG, stream.namespace())
        .filter_map(|it| it["spec"]["output"]["to"]["name"].text().strip_prefix(stream.name())?.strip_prefix(':'));
    let tags: std::collections::BTreeSet<_> =
        stream["spec"]["tags"].items().iter().map(|it| it["name"].text()).chain(built).collect();
    tags.iter().flat_map(|tag| of_tag(case, stream.namespace(), &format!("{}:{tag}", stream.name()))).collect()
}

/// `tag` is `STREAM:TAG`.
pub(super) fn of_tag(case: &Case, namespace: &str, tag: &str) -> Causes {
    let (name, own) = tag.split_once(':').unwrap_or((tag, "latest"));
    let cause = |what: &str| {
        Cause::named(
            Code::ImageTagMissing,
            IMAGE_STREAM.id(name),
            namespace,
            format!("There is no image {name}:{own} in {namespace}: {what}."),
        )
    };
    let import =
        case.command(namespace, format!("import-image {} --from=IMAGE --confirm", word(format!("{name}:{own}"))));
    let stream = match case.find(IMAGE_STREAM, namespace, name) {
        Found::Present(stream) => stream,
        Found::Unknown => return Vec::new(),
        Found::Absent => {
            let near = nearest(name, case.names(IMAGE_STREAM, namespace).iter().map(Object::name));
            let cause =
                cause("that image stream doesn't exist").because(format!("Streams of a like name: {}.", listed(near)));
            return vec![cause.fixed_by("Correct the name, or import the IMAGE", import)];
        }
    };
    let tags = stream["status"]["tags"].items();
    let status = tags.iter().find(|it| it["tag"] == own).unwrap_or(&Value::Null);
    let makes_it = |config: &&Value| {
        config["spec"]["output"]["to"]["name"].text().trim_end_matches(":latest") == tag.trim_end_matches(":latest")
    };
    let maker = case.each(BUILD_CONFIG, namespace).find(makes_it);
    let found = match (status["conditions"].items().iter().find(|it| it["status"] == "False"), maker) {
        _ if !status["items"].is_blank() => return Vec::new(),
        (Some(failure), _) => cause("its import failed")
            .because(failure["message"].text())
            .fixed_by("Import it again, from the right IMAGE", import),
        (None, Some(config)) if config["status"]["lastVersion"].int() > 0 || !of_config(case, config).is_empty() => {
            return of_config(case, config);
        }
        _ if case.age(stream.last_change()) < PATIENCE_SECONDS => return Vec::new(),
        (None, Some(config)) => cause("it has never been built")
            .because(format!("{} would make it.", BUILD_CONFIG.id(config.name())))
            .fixed_by("Build it", case.command(namespace, format!("start-build {}", config.name()))),
        (None, None) => cause("the stream has no such tag")
            .because(format!("Its tags: {}.", listed(tags.iter().map(|it| it["tag"].text()))))
            .fixed_by("Correct the tag, or import the IMAGE", import),
    };
    vec![found]
}
