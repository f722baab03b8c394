//! Running programs, and looking at the sandbox's processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{sandbox, wait};

/// What a program left.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// A program whose output goes to files, where it can be read while it runs. Dropping this kills it.
pub struct Running {
    child: Child,
    name: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let (stdout, stderr) = (unique("stdout")?, unique("stderr")?);
        Self::with_files(command, stdout, stderr)
    }

    /// Starts a server, whose output goes to `/var/log/NAME.log`, for [`logs`].
    pub fn server(name: &str, command: &mut Command) -> Result<Self> {
        let log = sandbox::scratch("log")?.join(format!("{name}.log"));
        Self::with_files(command, log.clone(), log)
    }

    fn with_files(command: &mut Command, stdout: PathBuf, stderr: PathBuf) -> Result<Self> {
        let open = |path: &Path| File::options().create(true).append(true).open(path);
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let name = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = command.stdout(open(&stdout)?).stderr(open(&stderr)?).spawn();
        Ok(Self { child: child.with_context(|| format!("can't start `{name}`"))?, name, stdout, stderr })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    pub fn stdout(&self) -> Result<String> {
        read(&self.stdout)
    }

    /// Waits until the output holds `text`, and returns all of it. It fails early if the program ends without that.
    pub fn prints(&mut self, text: &str) -> Result<String> {
        let what = format!("`{}` to print {text:?}", self.name);
        let output = wait::every(Duration::from_millis(5), &what, || {
            let (ended, output) = (self.has_ended()?, self.stdout()?);
            ensure!(ended || output.contains(text), "it printed:\n{output}");
            Ok(output)
        })?;
        ensure!(output.contains(text), "`{}` ended without {text:?}:\n{output}\n{}", self.name, read(&self.stderr)?);
        Ok(output)
    }

    pub fn finish(&mut self) -> Result<Outcome> {
        let status = wait::every(Duration::from_millis(5), &format!("`{}` to end", self.name), || {
            let status = self.child.try_wait()?;
            status.with_context(|| [&self.stdout, &self.stderr].map(|file| read(file).unwrap_or_default()).concat())
        })?;
        Ok(Outcome { status, stdout: self.stdout()?, stderr: read(&self.stderr)? })
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn stop(&mut self) -> Result<()> {
        if !self.has_ended()? {
            kill(Pid::from_raw(self.id().cast_signed()), Signal::SIGTERM)?;
        }
        self.finish().map(drop)
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // What can't be killed here ends with the sandbox.
        let _ = self.kill();
    }
}

/// Runs a command to its end, within the usual deadline.
pub trait Run {
    /// Gives it `text` as standard input.
    fn input(&mut self, text: &str) -> Result<&mut Self>;
    fn outcome(&mut self) -> Result<Outcome>;
    /// Its output, trimmed; an error unless it succeeds.
    fn succeeds(&mut self) -> Result<String>;
    /// Its error output, trimmed; an error if it succeeds.
    fn fails(&mut self) -> Result<String>;
}

impl Run for Command {
    fn input(&mut self, text: &str) -> Result<&mut Self> {
        let file = unique("stdin")?;
        fs::write(&file, text)?;
        Ok(self.stdin(Stdio::from(File::open(file)?)))
    }

    fn outcome(&mut self) -> Result<Outcome> {
        Running::start(self)?.finish()
    }

    fn succeeds(&mut self) -> Result<String> {
        let Outcome { status, stdout, stderr } = self.outcome()?;
        ensure!(status.success(), "{self:?} failed, {status}:\n{stdout}{stderr}");
        Ok(stdout.trim().to_owned())
    }

    fn fails(&mut self) -> Result<String> {
        let Outcome { status, stdout, stderr } = self.outcome()?;
        ensure!(!status.success(), "{self:?} should have failed:\n{stdout}{stderr}");
        Ok(stderr.trim().to_owned())
    }
}

/// A command from words that spaces separate.
pub fn words(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// The end of each server's log.
pub fn logs() -> Result<String> {
    let mut all = String::new();
    for entry in fs::read_dir(sandbox::scratch("log")?)? {
        let path = entry?.path();
        if path.is_file() {
            let text = read(&path)?;
            let lines: Vec<&str> = text.lines().collect();
            let tail = lines[lines.len().saturating_sub(100)..].join("\n");
            all += &format!("--- {}\n{tail}\n", path.display());
        }
    }
    Ok(all)
}

/// A live process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub id: u32,
    pub parent: u32,
    pub name: String,
    /// Processor time used by it and by the children that it has reaped, in hundredths of a second.
    pub ticks: u64,
}

impl Process {
    /// Every process of the sandbox, which can see no other.
    pub fn all() -> Result<Vec<Self>> {
        ensure!(sandbox::is_inside(), "only a sandbox's processes are listed");
        let ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(ids.filter_map(Self::read).collect())
    }

    fn read(id: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        let ticks = fields.get(11..15)?.iter().filter_map(|field| field.parse::<u64>().ok()).sum();
        let parent = fields.get(1)?.parse().ok()?;
        (*fields.first()? != "Z").then(|| Self { id, parent, name: name.to_owned(), ticks })
    }
}

fn unique(suffix: &str) -> Result<PathBuf> {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        // An earlier program may have used the folder, as the one before a reboot has.
        let path = sandbox::scratch(&format!("{}.{suffix}", NEXT.fetch_add(1, Ordering::Relaxed)))?;
        if !path.exists() {
            return Ok(path);
        }
    }
}

fn read(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
