//! What runs inside a nest. It may trust nothing that it finds there, and can reach nothing else.

mod gather;
mod git;
mod ignore;
mod place;

use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, os};

use evenkeel_kinds::openshift::build::pod;
use evenkeel_runtime::{Nest, Program};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tar::EntryType;

pub(crate) use self::gather::{Gather, Gathered};
pub(crate) use self::git::Repository;
pub(crate) use self::place::Place;
use crate::pack::header;

/// The command of this program that runs [`main`], given a file of orders.
pub const STEP_COMMAND: &str = "build-step";
const MAX_TEXT_BYTES: u64 = 512 << 10;
/// The longest silence of a server.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) nest: Nest,
    pub(crate) job: Job,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    Run(Program),
    /// Writes files to standard output, as an archive.
    Gather(Gather),
    /// Unpacks standard input.
    Place(Place),
    /// Gives a file's text, if it is there.
    Read {
        root: PathBuf,
        path: PathBuf,
    },
    /// Writes a commit's files to standard output, as an archive.
    Clone(Repository),
    /// Writes an archive of the one file at a URL, and gives its name.
    Download(String),
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0:?} leads outside the files that the build may use")]
    Escapes(PathBuf),
    #[error("the source has no folder {0:?}")]
    NoFolder(PathBuf),
    #[error("no file matches {0:?}, or it is ignored")]
    NoMatch(String),
    #[error("{0:?} is longer than {MAX_TEXT_BYTES} bytes")]
    TooLong(PathBuf),
    #[error("several files can go only to a folder, whose name ends in a slash")]
    NotAFolder,
    #[error("{0:?} is packed with bzip2 or xz: use gzip or zstd, or unpack it with RUN")]
    Packing(PathBuf),
    #[error("{path:?}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("it is not a whole tar or zip archive: {0}")]
    Archive(io::Error),
    #[error("cannot download it: {}", causes(.0))]
    Download(#[from] reqwest::Error),
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error(transparent)]
    Runtime(#[from] evenkeel_runtime::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Runs the step that `orders` describes. The process must have no thread yet.
pub fn main(orders: &Path) -> ExitCode {
    let run = || -> Result<i32, Error> {
        let Orders { nest, job } = serde_json::from_slice(&fs::read(orders)?).map_err(io::Error::from)?;
        Ok(nest.run(|| report(job.run()))?)
    };
    ExitCode::from(u8::try_from(run().unwrap_or_else(|error| report(Err(error)))).unwrap_or(u8::MAX))
}

fn report(outcome: Result<Value, Error>) -> i32 {
    match &outcome {
        Ok(result) => eprintln!("{result}"),
        Err(error) => eprintln!("{}", error.to_string().replace('\n', " ")),
    }
    // As a shell tells of a command that it couldn't run.
    if outcome.is_ok() { 0 } else { 127 }
}

impl Job {
    pub(crate) fn has_system(&self) -> bool {
        matches!(self, Self::Run(_)) || self.has_machines_programs()
    }

    /// The machine's libraries, `ssh` and authorities. Such a job runs nothing of the user's.
    pub(crate) fn has_machines_programs(&self) -> bool {
        matches!(self, Self::Clone(_) | Self::Download(_))
    }

    pub(crate) fn environment(&self) -> Vec<(String, String)> {
        let proxies =
            pod::PROXY_VARIABLES.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?)));
        let own = if let Self::Clone(repository) = self { repository.environment() } else { Vec::new() };
        proxies
            .filter(|_| self.has_machines_programs())
            .chain(own.iter().map(|it| (it.0.into(), it.1.into())))
            .collect()
    }

    pub(crate) fn is_on_machines_network(&self) -> bool {
        matches!(self, Self::Clone(repository) if repository.is_on_loopback())
    }

    fn run(&self) -> Result<Value, Error> {
        let archive = || tar::Builder::new(BufWriter::with_capacity(128 << 10, io::stdout()));
        match self {
            Self::Run(program) => match program.take_over()? {},
            Self::Gather(gather) => gather.run(archive()).map(|it| json!(it)),
            Self::Place(place) => place.run().map(|()| Value::Null),
            Self::Read { root, path } => read(root, path).map(Value::from),
            Self::Clone(repository) => Ok(repository.export(archive())?),
            Self::Download(url) => download(url, archive()).map(Value::from),
        }
    }
}

/// Makes a folder the root, so that no link leads out of it.
fn enter(root: &Path) -> Result<(), Error> {
    os::unix::fs::chroot(root).and_then(|()| std::env::set_current_dir("/")).map_err(|_| Error::NoFolder(root.into()))
}

fn read(root: &Path, path: &Path) -> Result<Option<String>, Error> {
    enter(root)?;
    match path.metadata().ok().filter(fs::Metadata::is_file) {
        Some(found) if found.len() > MAX_TEXT_BYTES => Err(Error::TooLong(path.into())),
        Some(_) => Ok(Some(String::from_utf8_lossy(&fs::read(path).map_err(at(path))?).into())),
        None => Ok(None),
    }
}

fn download(url: &str, mut tar: tar::Builder<impl Write>) -> Result<&str, Error> {
    let client = reqwest::blocking::Client::builder().timeout(PATIENCE).build()?;
    let answer = client.get(url).send().and_then(reqwest::blocking::Response::error_for_status);
    let (mut answer, mut file) = (answer.map_err(reqwest::Error::without_url)?, fs::File::create_new("/download")?);
    let size = io::copy(&mut answer, &mut file)?;
    let name =
        url.split(['?', '#']).next().and_then(|it| it.rsplit('/').next()).filter(|it| !["", ".", ".."].contains(it));
    let name = name.unwrap_or("download");
    file.rewind()?;
    tar.append_data(&mut header(EntryType::Regular, 0o600, size), name, file)?;
    tar.into_inner()?.flush()?;
    Ok(name)
}

/// For `map_err`.
fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}

/// An error and those behind it. A library's outermost often names only its own stage.
fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    chain
        .reduce(|line, cause| if line.contains(&cause) { line } else { format!("{line}: {cause}") })
        .unwrap_or_default()
}
