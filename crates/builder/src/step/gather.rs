//! Picks files, as the sources of a `COPY` do.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use evenkeel_images::IdRange;
use serde::{Deserialize, Serialize};

use super::ignore::Ignore;
use super::{Error, at, enter};
use crate::pack::{Packer, children};

#[derive(Serialize, Deserialize)]
pub(crate) struct Gather {
    /// Nothing outside this folder can be picked.
    pub(crate) root: PathBuf,
    /// Paths, which may have wildcards.
    pub(crate) sources: Vec<String>,
    /// As in a `.dockerignore`.
    pub(crate) ignore: String,
    /// Takes a folder itself, and not only what is in it.
    pub(crate) keeps_folders: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Gathered {
    /// The names in the archive of the sources that are plain files.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) folders: usize,
}

impl Gather {
    pub(crate) fn of(root: &str, sources: Vec<String>) -> Self {
        Self { root: root.into(), sources, ignore: String::new(), keeps_folders: false }
    }

    pub(super) fn run(&self, tar: tar::Builder<impl Write>) -> Result<Gathered, Error> {
        enter(&self.root)?;
        let (ignore, mut gathered) = (Ignore::parse(&self.ignore), Gathered::default());
        let mut packer = Packer { tar, ids: IdRange { first: 0, count: u32::MAX }, linked: HashMap::new() };
        for source in &self.sources {
            let is_hidden = |path: &Path| ignore.hides(path.strip_prefix("/").unwrap_or(path));
            let is_shown = |path: &PathBuf| match Path::new("/").join(path).canonicalize() {
                Ok(real) => !(is_hidden(path) || is_hidden(&real)) || (real.is_dir() && ignore.has_exceptions()),
                Err(_) => false,
            };
            let found = Vec::from_iter(matches(source)?.into_iter().filter(is_shown));
            // A wildcard may find nothing, as long as another source finds something.
            if found.is_empty() && !source.contains(['*', '?', '[']) {
                return Err(Error::NoMatch(source.clone()));
            }
            for path in found {
                let (whole, name) = (Path::new("/").join(&path), PathBuf::from(path.file_name().unwrap_or_default()));
                let real = whole.canonicalize().map_err(at(&path))?;
                if real.is_dir() {
                    let top = if self.keeps_folders { &name } else { Path::new("") };
                    gathered.folders += usize::from(add_folder(&mut packer, &real, top, &ignore)?);
                } else {
                    real.metadata().and_then(|it| packer.add(&real, &name, &it)).map_err(at(&path))?;
                    gathered.files.push(name);
                }
            }
        }
        if gathered.files.is_empty() && gathered.folders == 0 {
            return Err(Error::NoMatch(self.sources.join(" ")));
        }
        packer.tar.into_inner()?.flush()?;
        Ok(gathered)
    }
}

/// Relative to the root.
fn matches(source: &str) -> Result<Vec<PathBuf>, Error> {
    let mut path = PathBuf::new();
    for part in Path::new(source).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir if !path.pop() => return Err(Error::Escapes(source.into())),
            _ => {}
        }
    }
    if Path::new("/").join(&path).exists() {
        return Ok(vec![path]);
    }
    Ok(glob::glob(&path.to_string_lossy().replace("[^", "[!")).into_iter().flatten().flatten().collect())
}

/// Says whether it or anything in it is shown.
fn add_folder(packer: &mut Packer<impl Write>, folder: &Path, name: &Path, ignore: &Ignore) -> Result<bool, Error> {
    let (mut waiting, mut is_any_shown) = (vec![folder.to_owned()], false);
    while let Some(path) = waiting.pop() {
        let (metadata, is_hidden) = (path.symlink_metadata()?, ignore.hides(path.strip_prefix("/").unwrap_or(&path)));
        let name = name.join(path.strip_prefix(folder).unwrap_or(&path));
        is_any_shown |= !is_hidden;
        if !is_hidden && !name.as_os_str().is_empty() {
            packer.add(&path, &name, &metadata).map_err(at(&path))?;
        }
        if metadata.is_dir() && (!is_hidden || ignore.has_exceptions()) {
            waiting.extend(children(&path).map_err(at(&path))?);
        }
    }
    Ok(is_any_shown)
}
