//! One build, from its source to its push.

use std::time::Instant;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::pod::{self, Outcome};
use evenkeel_kinds::openshift::build::{strategy, strategy_names};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cache::Cache;
use crate::error::{Context, Error, Result};
use crate::log::Log;
use crate::registries::Registries;
use crate::site::Site;
use crate::stage::Stage;
use crate::{dockerfile, source, source_to_image};

const MAX_MESSAGE_BYTES: usize = 900;

/// What every part of a build works with.
pub(crate) struct Build<'l> {
    pub(crate) object: Value,
    pub(crate) log: &'l Log,
    pub(crate) site: Site<'l>,
    pub(crate) registries: Registries<'l>,
    pub(crate) cache: Cache,
}

pub(crate) fn run() -> Outcome {
    let (log, mut outcome) = (Log::default(), Outcome { reason: "GenericBuildFailed".into(), ..Outcome::default() });
    match Build::open(&log).and_then(|build| build.run(&mut outcome)) {
        Ok(()) => outcome.reason.clear(),
        Err(error) => {
            log.say(format_args!("error: {error}"));
            if is_pull(&error) {
                outcome.reason = "PullBuilderImageFailed".into();
            }
            outcome.message = error.to_string().replace(char::is_control, " ");
            outcome.message.truncate(outcome.message.floor_char_boundary(MAX_MESSAGE_BYTES));
            outcome.log_snippet = log.tail();
        }
    }
    outcome
}

fn is_pull(error: &Error) -> bool {
    matches!(error, Error::Pull { .. }) || matches!(error, Error::Line { cause, .. } if is_pull(cause))
}

/// Runs a part of the build: notes its time, and the reason to give if it fails.
fn part<T>(outcome: &mut Outcome, name: &str, reason: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (start, began) = (Timestamp::now().strftime("%FT%TZ").to_string(), Instant::now());
    outcome.reason = reason.into();
    let result = work();
    let took = u64::try_from(began.elapsed().as_millis()).unwrap_or(u64::MAX);
    outcome.stages.push(json!({"name": name, "startTime": start, "durationMilliseconds": took}));
    result
}

impl<'l> Build<'l> {
    fn open(log: &'l Log) -> Result<Self> {
        let object: Value =
            serde_json::from_str(&std::env::var(pod::BUILD).unwrap_or_default()).to("read the Build")?;
        let cache = Cache::open(&object["metadata"])?;
        let registries = Registries::open(log, &cache, object["spec"]["serviceAccount"].as_str().unwrap_or("builder"))?;
        Ok(Self { site: Site::new(log), registries, cache, object, log })
    }

    fn run(&self, outcome: &mut Outcome) -> Result<()> {
        let (source, commit) = part(outcome, "FetchInputs", "FetchSourceFailed", || source::fetch(self))?;
        outcome.commit = commit;
        let stamps =
            self.stamps(Some(&outcome.commit).filter(|it| !it.is_null()).unwrap_or(&self.spec()["revision"]["git"]));
        let mut stage = match strategy_names(self.spec()).0 {
            "Docker" => part(outcome, "Build", "DockerBuildFailed", || dockerfile::build(self, source))?,
            _ => part(outcome, "Build", "AssembleFailed", || source_to_image::build(self, source, &stamps.env))?,
        };
        stamps.env.iter().for_each(|(name, value)| stage.settings.set_variable(name, value));
        stamps.labels.iter().for_each(|(name, value)| stage.settings.set_label(name, value));
        if let Some(command) = hook_command(&self.spec()["postCommit"]) {
            part(outcome, "PostCommit", "PostCommitHookFailed", || self.test(&stage, command))?;
        }
        match self.output() {
            Some(name) => {
                let push = || self.registries.push(name, &self.spec()["output"]["pushSecret"], &stage);
                outcome.digest = part(outcome, "PushImage", "PushImageToRegistryFailed", push)?.to_string();
            }
            None => self.log.say("Build complete, no image push requested"),
        }
        Ok(())
    }

    pub(crate) fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    pub(crate) fn strategy(&self) -> &Value {
        strategy(self.spec())
    }

    pub(crate) fn output(&self) -> Option<&str> {
        self.object["status"]["outputDockerImageReference"].as_str().filter(|it| !it.is_empty())
    }

    /// The strategy's variables. The pod has looked up those that refer to other objects.
    pub(crate) fn variables(&self) -> Vec<(String, String)> {
        let mut all = Vec::<(String, String)>::new();
        for (index, variable) in self.strategy()["env"].items().iter().enumerate() {
            let field = variable["valueFrom"]["fieldRef"]["fieldPath"].text().strip_prefix("metadata.");
            let value = match (field.and_then(|it| own_field(&self.object["metadata"], it)), variable.get("valueFrom"))
            {
                (Some(own), _) => Some(own.into()),
                (None, Some(_)) => std::env::var(pod::variable(index)).ok(),
                (None, None) => Some(expand(variable["value"].text(), &all)),
            };
            all.extend(value.map(|value| (variable["name"].text().into(), value)));
        }
        all
    }

    /// Runs the hook on the finished image, which keeps nothing of it.
    fn test(&self, stage: &Stage, (uses_entrypoint, command): (bool, Vec<String>)) -> Result<()> {
        self.log.say("Running the post-commit hook");
        let entrypoint = stage.settings.list("Entrypoint").into_iter().filter(|_| uses_entrypoint);
        let program = stage.settings.program(entrypoint.chain(command).collect(), &[]);
        self.site.run("the post-commit hook", program, &mut self.site.branch(&stage.stack), None)
    }

    fn stamps(&self, commit: &Value) -> Stamps {
        let (own, source) = (&self.object["metadata"], &self.spec()["source"]);
        let (uri, reference) = (source::without_login(source["git"]["uri"].text()), source["git"]["ref"].text());
        let author =
            commit["author"]["name"].as_str().map(|name| format!("{name} <{}>", commit["author"]["email"].text()));
        let facts = [
            ("NAME", "name", own["name"].text()),
            ("NAMESPACE", "namespace", own["namespace"].text()),
            ("SOURCE", "source-location", &uri),
            ("REFERENCE", "commit.ref", reference),
            ("COMMIT", "commit.id", commit["commit"].text()),
            ("", "commit.author", author.as_deref().unwrap_or_default()),
            ("", "commit.message", commit["message"].text()),
            ("", "source-context-dir", source["contextDir"].text()),
            ("", "image", self.strategy()["from"]["name"].text()),
        ];
        let known = || facts.iter().filter(|(.., value)| !value.is_empty());
        let env = known().filter(|it| !it.0.is_empty()).map(|it| (format!("OPENSHIFT_BUILD_{}", it.0), it.2.into()));
        let labels = known().map(|it| (format!("io.openshift.build.{}", it.1), it.2.into()));
        let asked = self.spec()["output"]["imageLabels"].items().iter();
        let asked = asked.map(|it| (it["name"].text().into(), it["value"].text().into()));
        Stamps { env: env.collect(), labels: labels.chain(asked).collect() }
    }
}

/// Such as `name`, or `labels['app']`.
fn own_field<'v>(metadata: &'v Value, path: &str) -> Option<&'v str> {
    let label = path.strip_prefix("labels['").and_then(|it| it.strip_suffix("']"));
    label.map_or(&metadata[path], |key| &metadata["labels"][key]).as_str()
}

/// Puts in the values of earlier variables, each written as `$(NAME)`.
fn expand(text: &str, earlier: &[(String, String)]) -> String {
    const MAX_BYTES: usize = 128 << 10;
    let mut parts = text.split("$(");
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let known =
            part.split_once(')').and_then(|(name, rest)| Some((&earlier.iter().rfind(|it| it.0 == name)?.1, rest)));
        match known.filter(|_| !whole.ends_with('$') && whole.len() < MAX_BYTES) {
            Some((value, rest)) => whole.extend([value, rest]),
            None => whole.extend([if whole.ends_with('$') { "(" } else { "$(" }, part]),
        }
    }
    whole
}

/// What an image is told of its build.
struct Stamps {
    env: Vec<(String, String)>,
    labels: Vec<(String, String)>,
}

/// With whether it follows the image's entry point.
fn hook_command(hook: &Value) -> Option<(bool, Vec<String>)> {
    let start = match hook["script"].text() {
        "" => Vec::from_iter(hook["command"].texts()),
        script => vec!["/bin/sh", "-c", script, "/bin/sh"],
    };
    let command = Vec::from_iter(start.iter().copied().chain(hook["args"].texts()).map(String::from));
    (!command.is_empty()).then_some((start.is_empty(), command))
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_may_refer_to_earlier_ones() {
        let earlier = [("A".to_owned(), "1".to_owned())];
        for (text, expected) in [("$(A)/x$(A)", "1/x1"), ("$(B) $(A", "$(B) $(A"), ("$$(A)", "$(A)")] {
            assert_eq!(super::expand(text, &earlier), expected);
        }
    }
}
