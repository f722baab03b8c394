//! The instructions that change only an image's settings, and the variables that all instructions see. Pure.

use std::collections::BTreeMap;

use evenkeel_kinds::json::Json;
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::syntax::{Instruction, first_word};
use super::{Fault, words};
use crate::stage::Settings;

const MAX_VARIABLES: usize = 1000;

/// The arguments of one stage, or of what comes before the first.
#[derive(Clone)]
pub(super) struct Scope {
    escape: char,
    /// What an `ARG` gets whatever its default.
    given: BTreeMap<String, String>,
    /// What one without a default gets.
    outer: BTreeMap<String, String>,
    pub(super) arguments: BTreeMap<String, String>,
    has_own_command: bool,
}

impl Scope {
    pub(super) fn global(escape: char, given: BTreeMap<String, String>) -> Self {
        let architecture = evenkeel_images::architecture();
        let platform =
            [("PLATFORM", format!("linux/{architecture}")), ("OS", "linux".into()), ("ARCH", architecture.into())];
        let arguments = ["BUILD", "TARGET"]
            .iter()
            .flat_map(|whose| platform.clone().map(|(what, it)| (format!("{whose}{what}"), it)));
        Self { escape, given, outer: BTreeMap::new(), arguments: arguments.collect(), has_own_command: false }
    }

    /// Only the proxies need no `ARG`.
    pub(super) fn for_stage(&self) -> Self {
        let proxies = self.given.clone().into_iter().filter(|(name, _)| name.to_ascii_lowercase().ends_with("_proxy"));
        Self { outer: self.arguments.clone(), arguments: proxies.collect(), ..self.clone() }
    }

    pub(super) fn expand(&self, text: &str, settings: &Settings) -> Result<String, Fault> {
        let own = |name: &str| settings.variables().find(|it| it.0 == name).map(|it| it.1.to_owned());
        words::expand(text, self.escape, &|name| own(name).or_else(|| self.arguments.get(name).cloned()))
    }

    /// The arguments of an instruction that takes a JSON list or plain words.
    pub(super) fn words(&self, instruction: &Instruction, settings: &Settings) -> Result<Vec<String>, Fault> {
        let written = instruction.list().unwrap_or_else(|| words::split(&instruction.rest, self.escape));
        written.iter().map(|word| self.expand(word, settings)).collect()
    }

    pub(super) fn apply(&mut self, instruction: &Instruction, settings: &mut Settings) -> Result<(), Fault> {
        let Instruction { keyword, rest, .. } = instruction;
        match *keyword {
            "ARG" => self.declare(rest, settings)?,
            "ENV" => self.pairs(instruction, settings)?.iter().for_each(|(name, it)| settings.set_variable(name, it)),
            "LABEL" => self.pairs(instruction, settings)?.iter().for_each(|(name, it)| settings.set_label(name, it)),
            "USER" => settings.0.set("User", self.expand(rest, &settings.clone())?),
            "STOPSIGNAL" => settings.0.set("StopSignal", self.expand(rest, &settings.clone())?),
            "WORKDIR" => {
                let folder = settings.absolute(&self.expand(rest, settings)?);
                settings.0.set("WorkingDir", tidy(&folder));
            }
            "EXPOSE" => {
                for word in self.words(instruction, settings)?.join(" ").split_whitespace() {
                    ports(word)?.iter().for_each(|port| settings.insert("ExposedPorts", port, json!({})));
                }
            }
            "VOLUME" => {
                self.words(instruction, settings)?.iter().for_each(|it| settings.insert("Volumes", it, json!({})))
            }
            "SHELL" => settings.0.set("Shell", instruction.list().ok_or(Fault::Needs(keyword, "a JSON list"))?),
            "CMD" | "ENTRYPOINT" => {
                let command = command(instruction, settings);
                self.has_own_command |= *keyword == "CMD";
                // The base image's arguments were meant for its own entry point.
                if !self.has_own_command {
                    settings.0.unset("Cmd");
                }
                settings.0.set(if *keyword == "CMD" { "Cmd" } else { "Entrypoint" }, command);
            }
            "HEALTHCHECK" => settings.0.set("Healthcheck", health_check(instruction)?),
            "ONBUILD" => {
                if ["FROM", "ONBUILD"].contains(&Instruction::parse(0, rest)?.keyword) {
                    return Err(Fault::Needs(keyword, "an instruction other than FROM or ONBUILD"));
                }
                settings.0.set("OnBuild", [settings.list("OnBuild"), vec![rest.clone()]].concat());
            }
            _ => {}
        }
        let count = settings.0["Env"].items().len() + self.arguments.len();
        if count > MAX_VARIABLES { Err(Fault::TooLarge) } else { Ok(()) }
    }

    fn declare(&mut self, text: &str, settings: &Settings) -> Result<(), Fault> {
        for word in words::split(text, self.escape) {
            let (name, default) = word.split_once('=').map_or((&*word, None), |(name, it)| (name, Some(it)));
            let default = default.map(|it| self.expand(it, settings)).transpose()?;
            let value = self.given.get(name).cloned().or(default).or_else(|| self.outer.get(name).cloned());
            self.arguments.extend(value.map(|value| (name.to_owned(), value)));
        }
        Ok(())
    }

    /// `NAME=VALUE…`, or the older `NAME VALUE`.
    fn pairs(&self, instruction: &Instruction, settings: &Settings) -> Result<Vec<(String, String)>, Fault> {
        let (all, older) = (words::split(&instruction.rest, self.escape), first_word(&instruction.rest));
        let pair = |(name, value): (&str, &str)| Ok((self.expand(name, settings)?, self.expand(value, settings)?));
        if !all.first().is_some_and(|first| first.contains('=')) && !older.1.is_empty() {
            return Ok(vec![pair(older)?]);
        }
        let malformed = || Fault::Needs(instruction.keyword, "arguments of the form NAME=VALUE");
        all.iter().map(|word| pair(word.split_once('=').filter(|it| !it.0.is_empty()).ok_or_else(malformed)?)).collect()
    }
}

/// What a `RUN`, a `CMD` or an `ENTRYPOINT` runs.
pub(super) fn command(instruction: &Instruction, settings: &Settings) -> Vec<String> {
    let shell = Some(settings.list("Shell")).filter(|it| !it.is_empty()).unwrap_or(vec!["/bin/sh".into(), "-c".into()]);
    instruction.list().unwrap_or_else(|| [shell, vec![instruction.rest.clone()]].concat())
}

fn tidy(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." { parts.truncate(parts.len().saturating_sub(1)) } else { parts.push(part) }
    }
    format!("/{}", parts.join("/"))
}

fn ports(word: &str) -> Result<Vec<String>, Fault> {
    // A host's port may stand in front, and means nothing.
    let word = word.rsplit(':').next().unwrap_or_default().to_ascii_lowercase();
    let (range, protocol) = word.split_once('/').unwrap_or((&word, "tcp"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (first.parse::<u16>(), last.parse::<u16>(), protocol) {
        (Ok(first), Ok(last), "tcp" | "udp" | "sctp") => {
            Ok((first..=last).map(|it| format!("{it}/{protocol}")).collect())
        }
        _ => Err(Fault::Needs("EXPOSE", "ports such as 8080 or 53/udp")),
    }
}

fn health_check(instruction: &Instruction) -> Result<Value, Fault> {
    let malformed = || Fault::Needs("HEALTHCHECK", "NONE, or flags such as --interval=30s and then CMD");
    let test = match first_word(&instruction.rest) {
        (word, "") if word.eq_ignore_ascii_case("NONE") => vec!["NONE".to_owned()],
        (word, rest) if word.eq_ignore_ascii_case("CMD") => match serde_json::from_str(rest) {
            Ok(list) => [vec!["CMD".to_owned()], list].concat(),
            Err(_) => vec!["CMD-SHELL".into(), rest.into()],
        },
        _ => return Err(malformed()),
    };
    let mut check = json!({"Test": test});
    let fields = [
        ("interval", "Interval"),
        ("timeout", "Timeout"),
        ("start-period", "StartPeriod"),
        ("start-interval", "StartInterval"),
    ];
    for (field, text) in fields.into_iter().filter_map(|(flag, field)| Some((field, instruction.flags.get(flag)?))) {
        let nanoseconds = text.parse::<SignedDuration>().ok().and_then(|it| i64::try_from(it.as_nanos()).ok());
        check.set(field, nanoseconds.ok_or_else(malformed)?);
    }
    check.set(
        "Retries",
        instruction.flags.get("retries").map(|it| it.parse::<u16>()).transpose().map_err(|_| malformed())?,
    );
    Ok(check)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings() {
        let cases = [
            ("ENV A=1 B=\"$A 2\"\nENV C $A 3\nENV A=4", "Env", json!(["A=4", "B= 2", "C=1 3"])),
            ("ARG GIVEN=no PLAIN=$GIVEN OUTER\nENV A=$PLAIN$OUTER$HIDDEN", "Env", json!(["A=yesout"])),
            ("ENV GIVEN=env\nARG GIVEN\nUSER $GIVEN", "User", json!("env")),
            ("LABEL \"a b\"=c", "Labels", json!({"a b": "c"})),
            ("WORKDIR a\nWORKDIR ../b/./c/", "WorkingDir", json!("/b/c")),
            ("EXPOSE 8:80 53-54/UDP", "ExposedPorts", json!({"80/tcp": {}, "53/udp": {}, "54/udp": {}})),
            ("SHELL [\"bash\", \"-c\"]\nCMD a $B", "Cmd", json!(["bash", "-c", "a $B"])),
            ("ENTRYPOINT [\"a\"]", "Cmd", Value::Null),
            ("CMD [\"b\"]\nENTRYPOINT [\"a\"]", "Cmd", json!(["b"])),
            (
                "HEALTHCHECK --interval=1m CMD a",
                "Healthcheck",
                json!({"Test": ["CMD-SHELL", "a"], "Interval": 60_000_000_000_i64}),
            ),
            ("ENV A", "", json!("ENV needs arguments of the form NAME=VALUE")),
            ("EXPOSE http", "", json!("EXPOSE needs ports such as 8080 or 53/udp")),
        ];
        for (text, field, expected) in cases {
            let (mut global, mut settings) =
                (Scope::global('\\', [("GIVEN".into(), "yes".into())].into()), Settings(json!({"Cmd": ["old"]})));
            global.declare("OUTER=out HIDDEN=no", &settings).unwrap();
            let (mut scope, file) = (global.for_stage(), super::super::syntax::parse(text).unwrap());
            let outcome = file.instructions.iter().try_for_each(|it| scope.apply(it, &mut settings));
            assert_eq!(
                outcome.map_or_else(|fault| fault.to_string().into(), |()| settings.0[field].clone()),
                expected,
                "{text}"
            );
        }
    }
}
