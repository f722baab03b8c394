//! The Docker strategy: the stages of a Dockerfile, and what a BuildConfig changes in it.

mod files;
mod scope;
mod syntax;
mod words;

use evenkeel_kinds::json::Json;
use serde_json::Value;

use self::scope::Scope;
use self::syntax::Instruction;
use crate::build::Build;
use crate::error::{Error, Result};
use crate::source::{self, Source};
use crate::stage::{Settings, Stage};
use crate::step::Place;

/// What is wrong with one instruction.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("there is no instruction {0:?}")]
    Unknown(String),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("{0} needs {1}")]
    Needs(&'static str, &'static str),
    #[error("a closing {0} is missing")]
    Unclosed(char),
    #[error("the variable {0} is not set: {1}")]
    Unset(String, String),
    #[error("its arguments are too long, or nested too deeply")]
    TooLarge,
    #[error("only ARG may come before the first FROM")]
    BeforeFrom,
    #[error("the Dockerfile has no FROM")]
    NoStage,
}

/// A stage as it is written.
struct Plan<'f> {
    from: &'f Instruction,
    base: String,
    name: Option<String>,
    body: &'f [Instruction],
}

struct Run<'a> {
    build: &'a Build<'a>,
    source: Source,
    ignore: String,
    plans: &'a [Plan<'a>],
    /// One for each plan so far, unless it isn't needed.
    finished: Vec<Option<Stage>>,
}

pub(crate) fn build(build: &Build<'_>, mut source: Source) -> Result<Stage> {
    let (site, strategy) = (&build.site, build.strategy());
    for (archive, folder) in [source::inputs(build, "secrets")?, source::inputs(build, "configMaps")?].concat() {
        site.place(Place::into(&format!("{}/{folder}/", source.context)), &archive, &mut source.stack)?;
    }
    let (read, path) =
        (|path: &str| site.read(&source.context, path, &source.stack), strategy["dockerfilePath"].as_str());
    let text = match build.spec()["source"]["dockerfile"].as_str() {
        Some(inline) => Some(inline.to_owned()),
        None => first_of(path.map_or(vec!["Dockerfile", "Containerfile"], |it| vec![it]), read)?,
    };
    let file = syntax::parse(&text.ok_or_else(|| Error::Absent(path.unwrap_or("Dockerfile").into()))?);
    let file = file.map_err(|(line, fault)| on_line(line)(fault.into()))?;
    let own_ignore = format!("{}.dockerignore", path.unwrap_or("Dockerfile"));
    let ignore = first_of(vec![&own_ignore, ".containerignore", ".dockerignore"], read)?.unwrap_or_default();

    let given = strategy["buildArgs"].items().iter().map(|it| (it["name"].text().into(), it["value"].text().into()));
    let mut scope = Scope::global(file.escape, given.collect());
    let mut plans = plans(&file.instructions, &mut scope)?;
    if let Some((last, base)) = plans.last_mut().zip(strategy["from"]["name"].as_str()) {
        last.base = base.into();
    }
    let mut run = Run { build, source, ignore, plans: &plans, finished: Vec::new() };
    for (plan, is_needed) in plans.iter().zip(needed(&plans)) {
        let stage = is_needed.then(|| run.stage(plan, scope.for_stage())).transpose()?;
        run.finished.push(stage);
    }
    Ok(run.finished.pop().flatten().ok_or(Fault::NoStage)?)
}

fn first_of(paths: Vec<&str>, read: impl Fn(&str) -> Result<Option<String>>) -> Result<Option<String>> {
    paths.into_iter().find_map(|path| read(path).transpose()).transpose()
}

fn on_line(line: usize) -> impl Fn(Error) -> Error {
    move |cause| Error::Line { line, cause: Box::new(cause) }
}

/// Also gives `global` the arguments that come before the first stage.
fn plans<'f>(instructions: &'f [Instruction], global: &mut Scope) -> Result<Vec<Plan<'f>>> {
    let mut plans = Vec::new();
    for group in instructions.chunk_by(|_, next| next.keyword != "FROM") {
        if let [from @ Instruction { keyword: "FROM", .. }, body @ ..] = group {
            plans.push(plan(from, body, global).map_err(|fault| on_line(from.line)(fault.into()))?);
            continue;
        }
        for early in group {
            let applied = if early.keyword == "ARG" {
                global.apply(early, &mut Settings::default())
            } else {
                Err(Fault::BeforeFrom)
            };
            applied.map_err(|fault| on_line(early.line)(fault.into()))?;
        }
    }
    Ok(plans)
}

fn plan<'f>(from: &'f Instruction, body: &'f [Instruction], global: &Scope) -> Result<Plan<'f>, Fault> {
    let none = Settings::default();
    let platform = from.flags.get("platform").map(|it| global.expand(it, &none)).transpose()?;
    if let Some(other) =
        platform.filter(|it| it.split('/').nth(1).is_some_and(|it| it != evenkeel_images::architecture()))
    {
        return Err(Fault::Unsupported(format!("building for {other} on this node")));
    }
    match &global.words(from, &none)?[..] {
        [base] => Ok(Plan { from, base: base.clone(), name: None, body }),
        [base, word, name] if word.eq_ignore_ascii_case("as") => {
            Ok(Plan { from, base: base.clone(), name: Some(name.clone()), body })
        }
        _ => Err(Fault::Needs("FROM", "an image, and then AS and a name if any")),
    }
}

/// The place among `earlier` of the stage that a name or a number means.
fn position(earlier: &[Plan<'_>], name: &str) -> Option<usize> {
    let named = earlier.iter().rposition(|plan| plan.name.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name)));
    named.or(name.parse().ok().filter(|number| *number < earlier.len()))
}

/// For each stage, whether the last one depends on it.
fn needed(plans: &[Plan<'_>]) -> Vec<bool> {
    let mut needed = Vec::from_iter((1..=plans.len()).map(|number| number == plans.len()));
    for (index, plan) in plans.iter().enumerate().rev() {
        let names = plan.body.iter().filter_map(|it| it.flags.get("from")).chain([&plan.base]);
        for name in names.filter(|_| needed[index]).collect::<Vec<_>>() {
            // A variable's value isn't known yet.
            let meant = if name.contains('$') {
                0..index
            } else {
                position(&plans[..index], name).map_or(0..0, |it| it..it + 1)
            };
            needed[meant].fill(true);
        }
    }
    needed
}

impl Run<'_> {
    fn stage(&self, plan: &Plan<'_>, mut scope: Scope) -> Result<Stage> {
        let (build, number) = (self.build, self.finished.len() + 1);
        let prefix = if self.plans.len() > 1 { format!("[{number}/{}] ", self.plans.len()) } else { String::new() };
        let announce = |step: usize, text: &str| {
            build.log.say(format_args!("{prefix}STEP {step}/{}: {text}", plan.body.len() + 1))
        };
        announce(
            1,
            &format!("FROM {}{}", plan.base, plan.name.as_ref().map(|it| format!(" AS {it}")).unwrap_or_default()),
        );
        let mut stage = self.image(&plan.base).map_err(on_line(plan.from.line))?;
        scope.arguments.append(&mut stage.arguments);
        if stage.settings.variables().all(|(name, _)| name != "PATH") {
            stage.settings.set_variable("PATH", evenkeel_runtime::DEFAULT_PATH);
        }
        build.variables().iter().for_each(|(name, value)| stage.settings.set_variable(name, value));
        for inherited in stage.settings.0.unset("OnBuild").texts() {
            build.log.say(format_args!("ONBUILD {inherited}"));
            let done = Instruction::parse(0, inherited)
                .map_err(Error::from)
                .and_then(|it| self.step(&it, &mut scope, &mut stage));
            done.map_err(on_line(plan.from.line))?;
        }
        for (step, instruction) in (2..).zip(plan.body) {
            announce(step, &instruction.text);
            self.step(instruction, &mut scope, &mut stage).map_err(on_line(instruction.line))?;
        }
        stage.arguments = scope.arguments;
        if stage.stack.open.is_some() {
            stage.close(&build.site, "the steps above, as one layer")?;
        }
        Ok(stage)
    }

    fn step(&self, instruction: &Instruction, scope: &mut Scope, stage: &mut Stage) -> Result<()> {
        scope.apply(instruction, &mut stage.settings)?;
        match instruction.keyword {
            "RUN" => return self.command(instruction, scope, stage),
            "ADD" | "COPY" => return self.copy(instruction, scope, stage),
            "WORKDIR" => return self.make_folders(instruction, &[String::new()], stage),
            "VOLUME" => return self.make_folders(instruction, &scope.words(instruction, &stage.settings)?, stage),
            "MAINTAINER" => stage.author = Some(instruction.rest.clone()),
            _ => {}
        }
        stage.note(&instruction.text, false);
        Ok(())
    }

    /// What a `FROM` or a `--from` names: one of the BuildConfig's images, an earlier stage, or an image to pull.
    fn image(&self, name: &str) -> Result<Stage> {
        let (build, stands_in) = (self.build, |image: &&Value| image["as"].texts().any(|it| it == name));
        if let Some(image) = build.spec()["source"]["images"].items().iter().find(stands_in) {
            return build.registries.pull(image["from"]["name"].text(), &image["pullSecret"]);
        }
        match position(&self.plans[..self.finished.len()], name).and_then(|index| self.finished[index].as_ref()) {
            Some(earlier) => Ok(earlier.successor(&build.site)),
            None if name == "scratch" => Ok(Stage::default()),
            None => build.registries.pull(name, &build.strategy()["pullSecret"]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_dockerfiles() {
        let samples = [
            "ARG B=one\nFROM a AS One\nENV A=\"${B:-x} 2\" \\\n C='$d'\nWORKDIR ../a\nFROM ${B}\nCOPY --from=0 [\"a\", \"b\"]",
            "# escape=`\nFROM a\nEXPOSE 8:80 53-54/udp\nHEALTHCHECK --interval=1m30s --retries=2 CMD a\nLABEL a=${b:+c}`\n",
            "FROM a\nSHELL [\"sh\"]\nONBUILD RUN a\nVOLUME /a\nUSER 1:2\nSTOPSIGNAL 9\nENTRYPOINT a\nCMD [\"b\"]",
        ];
        fuzz::text(&samples, |text| {
            let Ok(file) = syntax::parse(text) else { return false };
            let mut global = Scope::global(file.escape, Default::default());
            let Ok(plans) = plans(&file.instructions, &mut global) else { return false };
            assert_ne!(needed(&plans).last(), Some(&false));
            let (mut scope, mut settings) = (global.for_stage(), Settings::default());
            let mut steps = file.instructions.iter().filter(|it| it.keyword != "FROM");
            steps.all(|it| scope.words(it, &settings).is_ok() && scope.apply(it, &mut settings).is_ok())
        });
    }

    #[test]
    fn only_the_stages_that_the_last_needs_are_built() {
        let cases = [
            ("ARG B=one\nFROM a AS One\nFROM a\nFROM $B", Ok(vec![true, false, true])),
            ("FROM a\nFROM a AS b\nCOPY --from=0 c d\nFROM a\nCOPY --from=b c d", Ok(vec![true; 3])),
            ("FROM a\nFROM a AS b\nCOPY --from=0 c d\nFROM a\nCOPY --from=2 c d", Ok(vec![false, false, true])),
            ("FROM a\nFROM a\nCOPY --from=$X c d", Ok(vec![true; 2])),
            ("ARG A\nRUN a\nFROM a", Err("line 2 of the Dockerfile: only ARG may come before the first FROM")),
            (
                "FROM --platform=linux/vax a",
                Err("line 1 of the Dockerfile: building for linux/vax on this node is not supported"),
            ),
        ];
        for (text, expected) in cases {
            let file = syntax::parse(text).unwrap();
            let found = plans(&file.instructions, &mut Scope::global('\\', Default::default())).map(|it| needed(&it));
            assert_eq!(found.map_err(|error| error.to_string()), expected.map_err(String::from), "{text}");
        }
    }
}
