//! The Source strategy: the builder image's `assemble` script makes the application, and its `run` script starts it.

use std::path::Path;
use std::{fs, io};

use evenkeel_kinds::json::Json;

use crate::build::Build;
use crate::error::{Context, Error, Result};
use crate::pack::children;
use crate::site::Stack;
use crate::source::{self, Source};
use crate::stage::Stage;
use crate::step::{Gather, Job, Place};

const OVERRIDES: &str = ".s2i/bin";

struct Assembly<'a> {
    build: &'a Build<'a>,
    source: Source,
    stage: Stage,
    /// The folder in the image where its scripts expect `src`, `scripts` and `artifacts`.
    inbox: String,
    user: String,
}

pub(crate) fn build(build: &Build<'_>, source: Source, stamps: &[(String, String)]) -> Result<Stage> {
    let (site, strategy) = (&build.site, build.strategy());
    let mut stage = build.registries.pull(strategy["from"]["name"].text(), &strategy["pullSecret"])?;
    let from_file = site.read(&source.context, ".s2i/environment", &source.stack)?.unwrap_or_default();
    for (name, value) in stamps.iter().cloned().chain(environment(&from_file)).chain(build.variables()) {
        stage.settings.set_variable(&name, &value);
    }
    let inbox = label(&stage, "destination").unwrap_or("/tmp").trim_end_matches('/').to_owned();
    let user = label(&stage, "assemble-user").unwrap_or(stage.settings.0["User"].text()).to_owned();
    let mut this = Assembly { build, source, stage, inbox, user };
    let [assemble, run] = [this.script("assemble")?, this.script("run")?];
    if strategy["incremental"] == true {
        this.restore_artifacts()?;
    }
    this.assemble(assemble)?;
    let mut stage = this.stage;
    stage.close(site, "source-to-image")?;
    stage.settings.0.set("Cmd", vec![run]);
    Ok(stage)
}

fn label<'s>(stage: &'s Stage, name: &str) -> Option<&'s str> {
    ["io.openshift.s2i", "io.s2i"].iter().find_map(|prefix| stage.settings.label(&format!("{prefix}.{name}")))
}

fn environment(text: &str) -> impl Iterator<Item = (String, String)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once('=')).map(|(name, value)| (name.trim().into(), value.trim().into()))
}

impl Assembly<'_> {
    /// As the assembling user's, in the group that OpenShift gives every container.
    fn place(&self, folder: &str) -> Place {
        let user = self.user.split(':').next().filter(|it| !it.is_empty()).unwrap_or("0");
        Place { owner: Some(format!("{user}:0")), ..Place::into(&format!("{folder}/")) }
    }

    /// The path of a script in the image: from the BuildConfig's URL, else from the source, else from the image's URL.
    fn script(&mut self, name: &'static str) -> Result<String> {
        let (build, own) = (self.build, format!("{OVERRIDES}/{name}"));
        match build.strategy()["scripts"].as_str().map(|url| self.script_at(url, name)) {
            Some(Err(Error::Step(why))) => {
                build.log.say(format_args!("The strategy's URL has no {name} script: {why}"))
            }
            Some(outcome) => return outcome,
            None => {}
        }
        let Source { context, stack } = &self.source;
        if build.site.read(context, &own, stack)?.is_some() {
            return self.install(&build.site.gather(Gather::of(context, vec![own]), stack)?.0, name);
        }
        let url = label(&self.stage, "scripts-url").ok_or(Error::NoScript(name))?.to_owned();
        self.script_at(&url, name)
    }

    fn script_at(&mut self, url: &str, name: &str) -> Result<String> {
        let whole = format!("{}/{name}", url.trim_end_matches('/'));
        match whole.split_once("://") {
            Some(("image", path)) => Ok(path.into()),
            Some(("http" | "https", _)) => {
                self.install(&self.build.site.produce::<String>(Job::Download(whole), &Stack::default())?.0, name)
            }
            _ => Err(Error::ScriptsUrl(url.into())),
        }
    }

    fn install(&mut self, archive: &Path, name: &str) -> Result<String> {
        let folder = format!("{}/scripts", self.inbox);
        self.build.site.place(Place { mode: Some(0o755), ..self.place(&folder) }, archive, &mut self.stage.stack)?;
        Ok(format!("{folder}/{name}"))
    }

    /// Without an earlier image, or if that has nothing to give, the build is a clean one.
    fn restore_artifacts(&mut self) -> Result<()> {
        let (build, archive) = (self.build, self.build.site.path());
        let mut save = || {
            let name = build.output().ok_or_else(|| Error::Step("the build has no output".into()))?;
            let mut earlier = build.registries.pull(name, &build.spec()["output"]["pushSecret"])?;
            let mut program = earlier.settings.program(vec![self.script("save-artifacts")?], &[]);
            program.user.clone_from(&self.user);
            // That brings along the script, if it isn't the image's own.
            earlier.stack.closed.extend(self.stage.stack.open.clone());
            build.site.run("save-artifacts", program, &mut earlier.stack, Some(&archive))?;
            // A trial, so that a broken archive leaves nothing behind.
            let copy = build.site.path();
            fs::hard_link(&archive, &copy).to("keep the artifacts")?;
            build.site.place(Place::into("/"), &copy, &mut Stack::default())
        };
        if let Err(why) = save() {
            build.log.say(format_args!("Building without artifacts from an earlier image: {why}"));
            return Ok(());
        }
        build.site.place(self.place(&format!("{}/artifacts", self.inbox)), &archive, &mut self.stage.stack)
    }

    fn assemble(&mut self, script: String) -> Result<()> {
        let (build, site, source) = (self.build, &self.build.site, &self.source);
        let ignore = site.read(&source.context, ".s2iignore", &source.stack)?.unwrap_or_default();
        let gather = Gather { ignore: format!("**/.git\n{ignore}"), ..Gather::of(&source.context, vec![".".into()]) };
        let archive = site.gather(gather, &source.stack)?.0;
        site.place(self.place(&format!("{}/src", self.inbox)), &archive, &mut self.stage.stack)?;
        for (archive, folder) in source::inputs(build, "configMaps")? {
            site.place(self.place(&self.stage.settings.absolute(folder)), &archive, &mut self.stage.stack)?;
        }
        // Secrets are in a layer that the image doesn't get.
        let mut secrets = Stack { closed: self.stage.stack.closed.clone(), open: None };
        for (archive, folder) in source::inputs(build, "secrets")? {
            site.place(self.place(&self.stage.settings.absolute(folder)), &archive, &mut secrets)?;
        }
        self.stage.stack.closed.extend(secrets.open.clone());
        let mut program = self.stage.settings.program(vec![script], &[]);
        program.user.clone_from(&self.user);
        site.run("the assemble script", program, &mut self.stage.stack, None)?;
        self.stage.stack.closed = secrets.closed;
        let layers = secrets.open.as_deref().zip(self.stage.stack.open.as_deref());
        layers.map_or(Ok(()), |(secrets, own)| remove_copies(secrets, own)).to("remove the build's secrets")
    }
}

/// Changing so much as a secret's mode, as most builders do, copies it into the layer above. No link is followed.
fn remove_copies(secrets: &Path, layer: &Path) -> io::Result<()> {
    for secret in children(secrets)? {
        let copy = layer.join(secret.file_name().unwrap_or_default());
        match copy.symlink_metadata() {
            Ok(found) if found.is_dir() && secret.symlink_metadata()?.is_dir() => remove_copies(&secret, &copy)?,
            Ok(found) if found.is_file() && secret.is_file() => fs::remove_file(copy)?,
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_environment_file_is_read_as_people_save_it() {
        let found = Vec::from_iter(super::environment("\u{feff}A=1\r\n# B=2\r\n\r\n C = x=y \r\n"));
        assert_eq!(found, [("A".into(), "1".into()), ("C".into(), "x=y".into())]);
    }
}
