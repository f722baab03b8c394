//! The group `build.openshift.io`: BuildConfig and Build.

mod columns;
mod common;
pub mod pod;
pub mod requests;
pub mod webhook;

use serde_json::{Value, json};

use crate::Subresource::{Duplicate, Instantiate, InstantiateBinary, Log, Webhooks};
use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Kind, Rules, Traits};

pub const GROUP: &str = "build.openshift.io";
pub const BUILDS: &str = "builds.build.openshift.io";
pub const CONFIGS: &str = "buildconfigs.build.openshift.io";

/// Each is a label and an annotation. Only the annotation is sure to be whole.
pub const CONFIG_NAME: &str = "openshift.io/build-config.name";
pub const BUILD_NAME: &str = "openshift.io/build.name";
pub const NUMBER: &str = "openshift.io/build.number";
pub const POD_NAME: &str = "openshift.io/build.pod-name";
pub const RUN_POLICY: &str = "openshift.io/build.start-policy";
pub const PAUSED: &str = "openshift.io/build-config.paused";

/// Each strategy's type, and its field.
const STRATEGIES: [(&str, &str); 4] = [
    ("Source", "sourceStrategy"),
    ("Docker", "dockerStrategy"),
    ("Custom", "customStrategy"),
    ("JenkinsPipeline", "jenkinsPipelineStrategy"),
];
const TRIGGERS: [&str; 6] = ["GitHub", "GitLab", "Bitbucket", "Generic", "ImageChange", "ConfigChange"];
const HISTORY_LIMITS: [&str; 2] = ["successfulBuildsHistoryLimit", "failedBuildsHistoryLimit"];

pub(super) fn kinds() -> Vec<Kind> {
    let traits = Traits { generations: true, ..Traits::default() };
    let config = Kind::new(GROUP, "openshift/build/v1.BuildConfig", "buildconfigs", BuildConfig)
        .short("bc")
        .subresources(&[Instantiate, InstantiateBinary, Webhooks]);
    let build = Kind::new(GROUP, "openshift/build/v1.Build", "builds", Build)
        .subresources(&[Duplicate, Log])
        .selectable(&["status=status.phase"]);
    [config, build].map(|kind| kind.category("all").traits(traits)).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    New,
    Pending,
    Running,
    Complete,
    Failed,
    /// It couldn't be run.
    Error,
    Cancelled,
}

impl Phase {
    const ALL: [Self; 7] =
        [Self::New, Self::Pending, Self::Running, Self::Complete, Self::Failed, Self::Error, Self::Cancelled];

    pub fn of(status: &Value) -> Self {
        Self::ALL.into_iter().find(|it| status["phase"] == it.name()).unwrap_or(Self::New)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::New => "New",
            Self::Pending => "Pending",
            Self::Running => "Running",
            Self::Complete => "Complete",
            Self::Failed => "Failed",
            Self::Error => "Error",
            Self::Cancelled => "Cancelled",
        }
    }

    pub fn is_over(self) -> bool {
        self > Self::Running
    }
}

/// The type of a Build's or a BuildConfig's strategy, and the field of `spec.strategy` that describes it.
pub fn strategy_names(spec: &Value) -> (&'static str, &'static str) {
    STRATEGIES.into_iter().find(|(_, field)| !spec["strategy"][field].is_null()).unwrap_or(STRATEGIES[0])
}

pub fn strategy(spec: &Value) -> &Value {
    &spec["strategy"][strategy_names(spec).1]
}

pub fn strategy_mut(spec: &mut Value) -> &mut Value {
    let field = strategy_names(spec).1;
    &mut spec["strategy"][field]
}

/// What a build with this spec asks for that Evenkeel can't do.
pub fn unsupported(spec: &Value) -> Option<String> {
    match strategy_names(spec) {
        (sort @ ("Custom" | "JenkinsPipeline"), _) => Some(format!("the {sort} strategy is not supported")),
        (_, field) if !strategy(spec)["volumes"].is_blank() => Some(format!(
            "{field}.volumes is not supported: give files to a build with source.secrets and source.configMaps"
        )),
        _ if spec["mountTrustedCA"] == true => Some("mountTrustedCA is not supported".into()),
        _ => None,
    }
}

/// The host of a repository, given as a URL or as `USER@HOST:PATH`.
pub fn git_host(uri: &str) -> &str {
    let authority =
        uri.split_once("://").map_or(uri, |(_, rest)| rest).split(['/', '?', '#']).next().unwrap_or_default();
    let place = authority.rsplit('@').next().unwrap_or_default();
    place.find(']').map_or_else(|| place.split(':').next().unwrap_or_default(), |end| &place[..=end])
}

/// The start of a name, as far as it fits a label's value.
pub fn as_label(name: &str) -> &str {
    name[..name.floor_char_boundary(63)].trim_end_matches(['-', '.'])
}

struct BuildConfig;

impl Rules for BuildConfig {
    fn defaults(&self, config: &mut Value) {
        let spec = &mut config["spec"];
        common::defaults(spec);
        spec.default_to("runPolicy", "Serial");
        for trigger in spec["triggers"].items_mut() {
            // Old templates spell these with a small first letter.
            if let Some(sort) = TRIGGERS.into_iter().find(|it| it.eq_ignore_ascii_case(trigger["type"].text())) {
                trigger.set("type", sort);
            }
            if trigger["type"] == "ImageChange" {
                trigger.default_to("imageChange", json!({}));
            }
            if let Some(from) = trigger.pointer_mut("/imageChange/from") {
                from.default_to("kind", "ImageStreamTag");
            }
        }
    }

    /// There is no `status` subresource, so a manifest that is applied again must not make it forget its builds.
    fn prepare(&self, config: &mut Value, old: Option<&Value>, _: &mut Context) {
        let Some(old) = old.map(|old| &old["status"]) else {
            HISTORY_LIMITS.iter().for_each(|limit| config["spec"].default_to(limit, 5));
            return config.set("status", json!({"lastVersion": 0}));
        };
        let status = &mut config["status"];
        status.set("lastVersion", status["lastVersion"].int().max(old["lastVersion"].int()));
        status.default_to("imageChangeTriggers", old["imageChangeTriggers"].clone());
    }

    fn validate(&self, config: &At) {
        let spec = config.get("spec");
        common::validate(&spec);
        spec.non_negative(&HISTORY_LIMITS);
        spec.get("runPolicy").one_of(&["Serial", "SerialLatestOnly", "Parallel"]);
        spec.each("triggers").for_each(|trigger| validate_trigger(&trigger, &spec));
    }

    fn advise(&self, config: &At) {
        common::advise(&config.get("spec"));
    }

    fn columns(&self) -> Vec<Column> {
        columns::of_config()
    }
}

fn validate_trigger(trigger: &At, spec: &Value) {
    trigger.get("type").must_be(&TRIGGERS);
    match (trigger["type"].text(), trigger.some("imageChange.from")) {
        ("ImageChange", Some(from)) => common::validate_image(&from, &["ImageStreamTag"]),
        ("ImageChange", None) if strategy(spec)["from"]["kind"] != "ImageStreamTag" => {
            trigger.get("imageChange.from").required("the strategy's `from` is not an ImageStreamTag to follow");
        }
        (sort @ ("GitHub" | "GitLab" | "Bitbucket" | "Generic"), _) => {
            let hook = trigger.get(&sort.to_lowercase());
            if hook["secret"].is_blank() && hook["secretReference"].is_null() {
                hook.required("it must have a `secret` or a `secretReference`");
            }
            hook.some("secretReference").inspect(|it| it.get("name").must(names::subdomain));
            if sort != "Generic" && hook["allowEnv"] == true {
                hook.get("allowEnv").invalid("only a Generic webhook can set variables");
            }
        }
        _ => {}
    }
}

struct Build;

impl Rules for Build {
    fn defaults(&self, build: &mut Value) {
        common::defaults(&mut build["spec"]);
    }

    fn prepare(&self, build: &mut Value, old: Option<&Value>, _: &mut Context) {
        match old {
            None => build.set("status", json!({"phase": "New", "config": build["status"]["config"]})),
            Some(old) if build["status"]["phase"].is_blank() => build.copy_from(old, "status"),
            Some(_) => {}
        }
    }

    fn validate(&self, build: &At) {
        common::validate(&build.get("spec"));
        build.get("status.phase").one_of(&Phase::ALL.map(Phase::name));
    }

    fn validate_update(&self, build: &At, old: &Value) {
        let (phase, was) = (Phase::of(&build["status"]), Phase::of(&old["status"]));
        if phase < was || (was.is_over() && phase != was) {
            build.get("status.phase").invalid(format!("a build that is {} can't become this", was.name()));
        }
        // Its images are pinned as it starts, and its commit is learnt as it runs.
        let spec = build.get("spec");
        if let Some(field) = spec.changed_field(&old["spec"], &["revision"]).filter(|_| was != Phase::New) {
            spec.get(&field).forbidden("a build can't change once it has started");
        }
    }

    fn advise(&self, build: &At) {
        common::advise(&build.get("spec"));
    }

    fn columns(&self) -> Vec<Column> {
        columns::of_build()
    }
}
