//! Where steps are run from: the scratch folder, stacks of layers in it, and a process for each step.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use evenkeel_kinds::openshift::build::pod;
use evenkeel_runtime::{Nest, Program, remove_tree};
use serde::de::DeserializeOwned;

use crate::IDS;
use crate::error::{Context, Error, Result};
use crate::log::Log;
use crate::step::{Gather, Gathered, Job, Orders, Place, STEP_COMMAND};

/// Orders can hold a password, so they stay in memory.
const ORDERS: &str = "/dev/shm/orders.json";
const MAX_REPORT_BYTES: u64 = 4 << 20;
const NETWORK_FILES: [&str; 2] = ["hosts", "resolv.conf"];

/// A file system as layers.
#[derive(Default)]
pub(crate) struct Stack {
    /// Lowest first. They never change.
    pub(crate) closed: Vec<PathBuf>,
    /// What steps have written since.
    pub(crate) open: Option<PathBuf>,
}

pub(crate) struct Site<'l> {
    log: &'l Log,
    count: Cell<u32>,
}

impl<'l> Site<'l> {
    pub(crate) fn new(log: &'l Log) -> Self {
        Self { log, count: Cell::new(0) }
    }

    /// A name that isn't taken.
    pub(crate) fn path(&self) -> PathBuf {
        Path::new(pod::SCRATCH).join(self.count.replace(self.count.get() + 1).to_string())
    }

    /// The same files, on which to make changes that `stack` won't have.
    pub(crate) fn branch(&self, stack: &Stack) -> Stack {
        Stack { closed: stack.closed.iter().chain(&stack.open).cloned().collect(), open: None }
    }

    /// Runs a command of the image. Its output goes to the log, or else to the file `output`.
    pub(crate) fn run(&self, what: &str, program: Program, stack: &mut Stack, output: Option<&Path>) -> Result<()> {
        let (mut printed, pipe) = io::pipe().to("create a pipe")?;
        let output = output.map(File::create).transpose().to("create a file")?;
        // A script may open `/dev/stdout` again, as any user.
        for end in output.iter().map(AsFd::as_fd).chain([pipe.as_fd()]) {
            fchown(end, Some(IDS.first), None).to("share the log")?;
            nix::sys::stat::fchmod(end, nix::sys::stat::Mode::from_bits_truncate(0o666)).to("share the log")?;
        }
        let output =
            output.map_or_else(|| pipe.try_clone().map(Stdio::from), |file| Ok(file.into())).to("copy a pipe")?;
        let streams = [Stdio::null(), output, pipe.into()];
        match self.step(Job::Run(program), stack, streams, || io::copy(&mut printed, &mut { self.log }).map(drop))? {
            0 => Ok(()),
            code => Err(Error::Exit(what.into(), code)),
        }
    }

    /// Files of a stack, as an archive.
    pub(crate) fn gather(&self, gather: Gather, stack: &Stack) -> Result<(PathBuf, Gathered)> {
        self.produce(Job::Gather(gather), stack)
    }

    /// Adds an archive's files to a stack, and removes the archive.
    pub(crate) fn place(&self, place: Place, archive: &Path, stack: &mut Stack) -> Result<()> {
        let input = File::open(archive).to("open an archive")?;
        fs::remove_file(archive).to("remove an archive")?;
        self.ask(Job::Place(place), stack, input.into(), Stdio::null())
    }

    /// A small text file of a stack.
    pub(crate) fn read(&self, root: &str, path: &str, stack: &Stack) -> Result<Option<String>> {
        let job = Job::Read { root: root.into(), path: path.into() };
        self.ask(job, &mut self.branch(stack), Stdio::null(), Stdio::null())
    }

    /// Runs a job that writes an archive, and changes nothing.
    pub(crate) fn produce<T: DeserializeOwned>(&self, job: Job, stack: &Stack) -> Result<(PathBuf, T)> {
        let archive = self.path();
        let output = File::create(&archive).to("create an archive")?;
        Ok((archive, self.ask(job, &mut self.branch(stack), Stdio::null(), output.into())?))
    }

    /// An archive that this process writes itself.
    pub(crate) fn archive(&self, fill: impl FnOnce(&mut tar::Builder<File>) -> io::Result<()>) -> Result<PathBuf> {
        let path = self.path();
        let mut builder = tar::Builder::new(File::create(&path).to("create an archive")?);
        fill(&mut builder).and_then(|()| builder.finish()).to("write an archive").map(|()| path)
    }

    /// Runs one of our own jobs, whose last line of error output is its result.
    fn ask<T: DeserializeOwned>(&self, job: Job, stack: &mut Stack, input: Stdio, output: Stdio) -> Result<T> {
        let ((report, pipe), mut bytes) = (io::pipe().to("create a pipe")?, Vec::new());
        let read = || report.take(MAX_REPORT_BYTES).read_to_end(&mut bytes).map(drop);
        let code = self.step(job, stack, [input, output, pipe.into()], read)?;
        let text = String::from_utf8_lossy(&bytes);
        let (remarks, last) = text.trim_end().rsplit_once('\n').unwrap_or(("", text.trim_end()));
        remarks.lines().for_each(|line| self.log.say(line));
        match code {
            0 => serde_json::from_str(last).to("read a step's result"),
            _ if last.is_empty() => Err(Error::Exit("a step".into(), code)),
            _ => Err(Error::Step(last.into())),
        }
    }

    /// Returns the exit code. `listen` must read the step's output to its end.
    fn step(
        &self,
        job: Job,
        stack: &mut Stack,
        streams: [Stdio; 3],
        listen: impl FnOnce() -> io::Result<()>,
    ) -> Result<i32> {
        let changes = stack.open.take().map_or_else(|| own_folder(self.path()), Ok).to("create a layer")?;
        let nest = self.nest(&job, &stack.closed, stack.open.insert(changes)).to("prepare a step")?;
        let (scratch, environment) = (nest.scratch.clone(), job.environment());
        fs::write(ORDERS, serde_json::to_vec(&Orders { nest, job }).to("write a step's orders")?)
            .to("write a step's orders")?;
        let (mut command, [input, output, errors]) = (Command::new("/proc/self/exe"), streams);
        command.args([STEP_COMMAND, ORDERS]).env_clear().envs(environment).stdin(input).stdout(output).stderr(errors);
        let mut child = command.spawn().to("start a step")?;
        // It holds our copies of the step's streams, which would otherwise never end.
        drop(command);
        let (heard, status) = (listen(), child.wait());
        heard.and_then(|()| remove_tree(&scratch)).to("finish a step")?;
        Ok(status.to("wait for a step")?.code().unwrap_or(137))
    }

    fn nest(&self, job: &Job, closed: &[PathBuf], changes: &Path) -> io::Result<Nest> {
        let (scratch, mut mounts) = (own_folder(self.path())?, Vec::new());
        if job.has_system() {
            mounts.extend(
                NETWORK_FILES.map(|name| (Path::new(pod::NETWORK_FILES).join(name), Path::new("/etc").join(name))),
            );
        }
        if job.has_machines_programs() {
            mounts.extend(pod::SYSTEM.map(|path| (path.into(), path.into())));
        }
        if job.is_on_machines_network() {
            mounts.iter_mut().for_each(|(source, target)| source.clone_from(target));
        }
        // The places to mount on are in a layer below all others, so that the image gets none of them.
        let scaffold = job.has_system().then(|| scaffold(scratch.join("scaffold"), &mounts)).transpose()?;
        Ok(Nest {
            layers: scaffold.into_iter().chain(closed.iter().cloned()).collect(),
            changes: changes.into(),
            has_system: job.has_system(),
            network: (!job.is_on_machines_network()).then(|| pod::NETWORK.into()),
            ids: (IDS.first, IDS.count),
            scratch,
            mounts,
        })
    }
}

/// A pod that has ended keeps its volumes, and nothing in this one is of use any more.
impl Drop for Site<'_> {
    fn drop(&mut self) {
        for path in fs::read_dir(pod::SCRATCH).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let _ = fs::remove_file(&path).or_else(|_| remove_tree(&path));
        }
    }
}

fn scaffold(root: PathBuf, mounts: &[(PathBuf, PathBuf)]) -> io::Result<PathBuf> {
    let root = own_folder(root)?;
    ["dev", "etc", "proc", "sys"].iter().try_for_each(|name| own_folder(root.join(name)).map(drop))?;
    for (source, target) in mounts.iter().filter(|(source, _)| source.exists()) {
        let place = root.join(target.strip_prefix("/").unwrap_or(target));
        if source.is_dir() { fs::create_dir(place) } else { File::create(place).map(drop) }?;
    }
    Ok(root)
}

/// Makes a folder that belongs to the root of a step.
fn own_folder(path: PathBuf) -> io::Result<PathBuf> {
    fs::create_dir(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o755))?;
    chown(&path, Some(IDS.first), Some(IDS.first)).map(|()| path)
}
