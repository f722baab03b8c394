//! The part of a spec that a BuildConfig and its Builds share.

use serde_json::Value;

use super::{STRATEGIES, strategy_mut, strategy_names, unsupported};
use crate::check::{At, names};
use crate::core::pod::{resources, validate_env};
use crate::json::Json;
use crate::meta;

const IMAGE_KINDS: [&str; 3] = ["ImageStreamTag", "ImageStreamImage", "DockerImage"];
const MAX_DOCKERFILE_BYTES: usize = 60_000;

pub(super) fn defaults(spec: &mut Value) {
    let sources = [("Git", "git"), ("Binary", "binary"), ("Dockerfile", "dockerfile"), ("Image", "images")];
    let source = sources.into_iter().find(|(_, field)| !spec["source"][field].is_null());
    spec["source"].set("type", source.map_or("None", |(sort, _)| sort));
    if spec["strategy"]["type"] == "Docker" && STRATEGIES.iter().all(|(_, field)| spec["strategy"][field].is_null()) {
        spec["strategy"].set("dockerStrategy", Value::Object(Default::default()));
    }
    if let Some(to) = spec.pointer_mut("/output/to").filter(|to| matches!(to["kind"].text(), "" | "ImageStream")) {
        let name = to["name"].text();
        to.set("name", if name.contains(':') { name.to_owned() } else { format!("{name}:latest") });
        to.set("kind", "ImageStreamTag");
    }
    let (sort, field) = strategy_names(spec);
    if spec["strategy"][field].is_null() {
        return;
    }
    spec["strategy"].set("type", sort);
    if let Some(from) = strategy_mut(spec).get_mut("from") {
        from.default_to("kind", "ImageStreamTag");
    }
}

pub(super) fn validate(spec: &At) {
    validate_source(&spec.get("source"));
    validate_strategy(spec);
    spec.some("output.to").inspect(|to| validate_image(to, &["ImageStreamTag", "DockerImage"]));
    spec.each("output.imageLabels").for_each(|label| _ = label.get("name").need());
    validate_secret(spec, "output.pushSecret");
    spec.get("serviceAccount").check(names::subdomain);
    spec.get("completionDeadlineSeconds").within(1..=i32::MAX.into());
    meta::labels(&spec.get("nodeSelector"));
    resources::validate(&spec.get("resources"), spec);
    if !spec["postCommit"]["script"].is_blank() && !spec["postCommit"]["command"].is_blank() {
        spec.get("postCommit").invalid("may not have both a `script` and a `command`");
    }
}

pub(super) fn advise(spec: &At) {
    if let Some(why) = unsupported(spec) {
        spec.warn(format!("builds will end in Error: {why}"));
    }
}

fn validate_source(source: &At) {
    if let Some(git) = source.some("git") {
        git.get("uri").must(|uri| names::require(!uri.contains(char::is_control), "must be one line"));
        source.get("binary").absent("may not be given with `git`");
    }
    source.get("binary.asFile").check(names::path_segment);
    source.get("dockerfile").max_bytes(MAX_DOCKERFILE_BYTES);
    source.get("contextDir").check(names::no_backsteps);
    validate_secret(source, "sourceSecret");
    for (list, reference) in [("secrets", "secret.name"), ("configMaps", "configMap.name")] {
        for input in source.each(list) {
            input.get(reference).must(names::subdomain);
            input.get("destinationDir").check(names::no_backsteps);
        }
    }
    for image in source.each("images") {
        validate_image(&image.get("from"), &IMAGE_KINDS);
        validate_secret(&image, "pullSecret");
        if image["paths"].is_blank() && image["as"].is_blank() {
            image.get("paths").required("an image needs `paths` or `as`");
        }
        for path in image.each("paths") {
            path.get("sourcePath").must(|it| names::require(it.starts_with('/'), "must be an absolute path"));
            path.get("destinationDir").must(names::relative_path);
        }
    }
}

fn validate_strategy(spec: &At) {
    let Some((field, strategy)) = spec.get("strategy").choice(&STRATEGIES.map(|(_, field)| field)) else {
        return spec.get("strategy").required("it must have a `sourceStrategy` or a `dockerStrategy`");
    };
    match strategy.some("from") {
        Some(from) => validate_image(&from, &IMAGE_KINDS),
        None if field == "sourceStrategy" => strategy.get("from").required(""),
        None => {}
    }
    validate_env(&strategy);
    validate_secret(&strategy, "pullSecret");
    strategy.get("dockerfilePath").check(names::relative_path);
    strategy.get("imageOptimizationPolicy").one_of(&["None", "SkipLayers", "SkipLayersAndWarn"]);
    for argument in strategy.each("buildArgs") {
        argument.get("name").must(names::env_name);
        argument.get("valueFrom").absent("an argument must have a plain `value`");
    }
    if spec["source"]["type"] == "None" && field == "dockerStrategy" {
        spec.get("source").required("a Dockerfile must come from `git`, `binary`, `dockerfile` or `images`");
    }
}

fn validate_secret(holder: &At, field: &str) {
    holder.some(field).inspect(|secret| secret.get("name").must(names::subdomain));
}

pub(super) fn validate_image(image: &At, kinds: &[&str]) {
    image.get("kind").must_be(kinds);
    image.get("namespace").check(names::label);
    let has_parts = |name: &str, mark| name.split_once(mark).is_some_and(|(a, b)| !a.is_empty() && !b.is_empty());
    image.get("name").must(|name| match image["kind"].text() {
        _ if name.contains(char::is_whitespace) => names::require(false, "must not have spaces"),
        "ImageStreamTag" => names::require(has_parts(name, ':'), "must be of the form STREAM:TAG"),
        "ImageStreamImage" => names::require(has_parts(name, '@'), "must be of the form STREAM@DIGEST"),
        _ => Ok(()),
    });
}
