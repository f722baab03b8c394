//! The instructions that change an image's files. Each makes a layer, or finds it in the cache.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use evenkeel_images::{Digest, Hasher};
use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

use super::scope::{self, Scope};
use super::syntax::Instruction;
use super::{Fault, Run};
use crate::error::{Context, Result};
use crate::site::Stack;
use crate::stage::Stage;
use crate::step::{Gather, Gathered, Job, Place};

impl Run<'_> {
    pub(super) fn command(&self, instruction: &Instruction, scope: &Scope, stage: &mut Stage) -> Result<()> {
        let arguments = Vec::from_iter(scope.arguments.clone());
        let program = stage.settings.program(scope::command(instruction, &stage.settings), &arguments);
        self.layer(instruction, &json!(program), stage, |stack| {
            self.build.site.run("its command", program, stack, None)
        })
    }

    pub(super) fn make_folders(&self, instruction: &Instruction, folders: &[String], stage: &mut Stage) -> Result<()> {
        let (site, user) = (&self.build.site, stage.settings.0["User"].text());
        let owner = (!user.is_empty()).then(|| if user.contains(':') { user.into() } else { format!("{user}:0") });
        let place = |folder: &String| Place { owner: owner.clone(), ..Place::into(&stage.settings.absolute(folder)) };
        let places = Vec::from_iter(folders.iter().map(place));
        self.layer(instruction, &json!(places), stage, |stack| {
            places.into_iter().try_for_each(|place| site.place(place, &site.archive(|_| Ok(()))?, stack))
        })
    }

    pub(super) fn copy(&self, instruction: &Instruction, scope: &Scope, stage: &mut Stage) -> Result<()> {
        let (keyword, settings) = (instruction.keyword, &stage.settings);
        let flag = |name: &str| instruction.flags.get(name).map(|it| scope.expand(it, settings)).transpose();
        let mut sources = scope.words(instruction, settings)?;
        let destination = sources.pop().filter(|_| !sources.is_empty());
        let destination = settings.absolute(&destination.ok_or(Fault::Needs(keyword, "a source and a destination"))?);
        let mode = flag("chmod")?.map(|it| u32::from_str_radix(&it, 8)).transpose();
        let (owner, mode) = (flag("chown")?, mode.map_err(|_| Fault::Needs("--chmod", "an octal mode"))?);

        let (mut steps, mut identity) = (Vec::new(), Vec::new());
        for (archive, sources, is_local) in self.gather(keyword, sources, flag("from")?)? {
            let unpacks = keyword == "ADD" && is_local;
            let place = Place { owner: owner.clone(), mode, sources, unpacks, ..Place::into(&destination) };
            identity.push(json!([place, content_of(&archive).to("read what is to be copied")?]));
            steps.push((place, archive));
        }
        let place_all =
            |stack: &mut Stack| steps.into_iter().try_for_each(|(place, it)| self.build.site.place(place, &it, stack));
        self.layer(instruction, &identity.into(), stage, place_all)
    }

    /// An archive for each URL, and one for all other sources, each with whether it is the latter.
    fn gather(
        &self,
        keyword: &str,
        sources: Vec<String>,
        from: Option<String>,
    ) -> Result<Vec<(PathBuf, Gathered, bool)>> {
        let is_remote = |it: &String| keyword == "ADD" && (it.contains("://") || it.starts_with("git@"));
        let ((urls, paths), site, mut all): ((Vec<_>, Vec<_>), _, _) =
            (sources.into_iter().partition(is_remote), &self.build.site, Vec::new());
        for url in urls {
            if !url.starts_with("http") || url.split('#').next().is_some_and(|it| it.ends_with(".git")) {
                return Err(Fault::Unsupported("ADD of a Git repository".into()).into());
            }
            let (archive, name) = site.produce(Job::Download(url), &Stack::default())?;
            all.push((archive, Gathered { files: vec![name], folders: 0 }, false));
        }
        if !paths.is_empty() {
            let (archive, gathered) = match from {
                Some(name) => site.gather(Gather::of("/", paths), &self.image(&name)?.stack)?,
                None => site.gather(
                    Gather { ignore: self.ignore.clone(), ..Gather::of(&self.source.context, paths) },
                    &self.source.stack,
                )?,
            };
            all.push((archive, gathered, true));
        }
        Ok(all)
    }

    /// `identity` is all that the step's result depends on, besides the layers below it.
    fn layer(
        &self,
        instruction: &Instruction,
        identity: &Value,
        stage: &mut Stage,
        work: impl FnOnce(&mut Stack) -> Result<()>,
    ) -> Result<()> {
        let (build, text) = (self.build, &instruction.text);
        if build.strategy()["imageOptimizationPolicy"].text().starts_with("SkipLayers") {
            stage.note(text, false);
            return work(&mut stage.stack);
        }
        let key = build.cache.key(&stage.layers, identity);
        match (build.strategy()["noCache"] != true).then(|| build.cache.recall(&key)).flatten() {
            Some(made) => {
                build.log.say("--> Using cache");
                match made {
                    Some((layer, folder)) => stage.add(layer, folder, text),
                    None => stage.note(text, false),
                }
            }
            None => {
                work(&mut stage.stack)?;
                if let Err(error) = build.cache.keep(&key, stage.close(&build.site, text)?) {
                    build.log.say(format_args!("warning: this step can't be cached: {error}"));
                }
            }
        }
        Ok(())
    }
}

/// A digest of an archive that leaves the files' times out, since every commit changes those.
fn content_of(archive: &Path) -> io::Result<Digest> {
    let mut hasher = Hasher::new(io::sink());
    for entry in tar::Archive::new(BufReader::new(File::open(archive)?)).entries()?.raw(true) {
        let mut entry = entry?;
        let mut header = entry.header().clone();
        header.set_mtime(0);
        header.set_cksum();
        hasher.write_all(header.as_bytes())?;
        io::copy(&mut entry, &mut hasher)?;
    }
    Ok(hasher.finish().1)
}
