//! The command line, and the wiring of the parts. It knows no rule of any part.
//!
//! `up` turns `options` into a `plan`, and hands the supervisor one `process` for each group of parts. Those are this
//! same binary, run again. `join` does likewise, with the ranges and the certificates that a server gives it.

mod access;
mod backup;
mod build;
mod console;
mod data_dir;
mod demo;
mod down;
mod files;
mod gather;
mod help;
mod host;
mod image;
mod join;
mod line;
mod logging;
mod options;
mod parts;
mod pki;
mod plan;
mod process;
mod release;
mod rotate_key;
mod status;
mod storage;
mod target;
#[cfg(test)]
mod tests;
mod token;
mod up;
mod upgrade;
mod upkeep;
mod user;
mod why;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use evenkeel_supervisor::Heritage;

pub use crate::build::Build;
use crate::data_dir::DataDir;
use crate::options::Options;

#[derive(Parser)]
#[command(name = "evenkeel", about)]
struct Cli {
    /// Where the cluster's state is kept [default: /var/lib/evenkeel]
    #[arg(long, global = true, env = "EVENKEEL_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A YAML file whose keys are `data-dir` and the settings of `up` or `join`
    #[arg(long, global = true, env = "EVENKEEL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the cluster, and stay in the foreground
    Up(Box<up::Flags>),
    /// Print a token with which other machines can join
    Token(token::Flags),
    /// Make this machine a node of a cluster, or a further server, and stay in the foreground
    #[command(mut_args = join::hide_servers_own)]
    Join(Box<join::Flags>),
    /// Stop the platform and its containers, and keep the data
    Down,
    /// Stop everything, and delete the data
    Reset {
        /// Confirm that the data is to be deleted
        #[arg(long)]
        yes: bool,
    },
    /// Show the platform's processes, and the health of its parts
    Status,
    /// Say why something doesn't work, and how to mend it
    #[command(after_help = "Exits with 0 if all is well, with 1 if it found a cause, and with 2 if it couldn't look.")]
    Why(why::Flags),
    /// Write the objects, the events, and each node's rules, routes and logs to an archive, without any Secret's content
    Gather(gather::Flags),
    /// Write the cluster's objects and keys to a file, while it runs or not
    Backup(backup::Flags),
    /// Make this machine the first server of the cluster in a backup
    Restore(backup::restore::Flags),
    /// Encrypt the store's secrets under a new key, and forget the old one
    RotateKey(target::Target),
    /// Print a link that logs you in to the web console as an administrator, once
    Console(target::Target),
    /// Manage the users who log in with a password
    #[command(subcommand)]
    User(user::Command),
    /// Manage this node's images
    #[command(subcommand)]
    Image(image::Command),
    /// Make, sign and trust the releases that a cluster upgrades to
    #[command(subcommand)]
    Release(release::Command),
    /// Print a script that completes these commands in a shell
    Completion {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Writes the manual pages, for a package.
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// One of the supervisor's children. The name is for readers of `ps`.
    #[command(hide = true)]
    Process { name: String },
    /// The sample application.
    #[command(hide = true)]
    ServeDemo,
    /// What a node runs in the pod of a Build.
    #[command(hide = true, name = evenkeel_kinds::openshift::build::pod::COMMAND)]
    Build,
    /// One confined step of that.
    #[command(hide = true, name = evenkeel_builder::STEP_COMMAND)]
    BuildStep { orders: PathBuf },
}

/// The whole program.
pub fn main(build: Build) -> ExitCode {
    if let Some(code) = evenkeel_runtime::shim_main() {
        return code;
    }
    build.declare();
    begin().unwrap_or_else(|error| {
        complain(&error);
        ExitCode::FAILURE
    })
}

fn begin() -> Result<ExitCode> {
    if let Some(heritage) = Heritage::claim()? {
        return logging::start().and_then(|()| upgrade::heir::run(heritage));
    }
    let parser = Cli::command().version(Build::own().version);
    let is_hidden = |word: &str| parser.find_subcommand(word).is_some_and(clap::Command::is_hide_set);
    upgrade::launch::pass_on(|word| ["release", "--version", "-V"].contains(&word) || is_hidden(word))?;
    run(Cli::from_arg_matches_mut(&mut parser.get_matches()).unwrap_or_else(|error| error.exit()))
}

fn run(cli: Cli) -> Result<ExitCode> {
    // These report each failed request in their own words.
    if !matches!(cli.command, Command::Why(_) | Command::Gather(_)) {
        logging::start()?;
    }
    let configured = || -> Result<(DataDir, Options)> {
        let file = cli.config.as_deref().map(Options::read).transpose()?.unwrap_or_default();
        let path = cli.data_dir.clone().or(file.data_dir.clone()).unwrap_or_else(|| data_dir::DEFAULT.into());
        Ok((DataDir::at(&path)?, file))
    };
    // For a command that calls the API: the directory, and whether the user chose it.
    let place = || configured().map(|(dir, file)| (dir, cli.data_dir.is_some() || file.data_dir.is_some()));
    match cli.command {
        Command::Up(flags) => {
            configured().and_then(|(dir, file)| up::run(&dir, flags.options.over(file), flags.set_aside_damaged))?
        }
        Command::Token(flags) => place().and_then(|(dir, named)| token::run(&dir, named, &flags))?,
        Command::Join(flags) => configured().and_then(|(dir, file)| join::run(&dir, *flags, file))?,
        Command::Down => down::down(&configured()?.0)?,
        Command::Reset { yes } => {
            let dir = configured()?.0;
            ensure!(yes, "reset deletes the cluster in {dir} for good: confirm it with --yes");
            down::reset(&dir)?;
        }
        Command::Status => return status::run(&configured()?.0),
        Command::Why(flags) => return Ok(why::run(place(), &flags)),
        Command::Gather(flags) => place().and_then(|(dir, named)| gather::run(&dir, named, &flags))?,
        Command::Backup(flags) => backup::run(&configured()?.0, &flags)?,
        Command::Restore(flags) => configured().and_then(|(dir, file)| backup::restore::run(&dir, flags, file))?,
        Command::RotateKey(target) => place().and_then(|(dir, named)| rotate_key::run(&dir, named, &target))?,
        Command::Console(target) => place().and_then(|(dir, named)| console::run(&dir, named, &target))?,
        Command::User(command) => place().and_then(|(dir, named)| user::run(&dir, named, &command))?,
        Command::Image(command) => image::run(&configured()?.0, command)?,
        Command::Release(command) => release::run(place, command)?,
        Command::Completion { shell } => help::completion(shell)?,
        Command::Manual { folder } => help::manual(&folder)?,
        Command::Process { .. } => return process::run(),
        Command::ServeDemo => demo::serve()?,
        Command::Build => return Ok(evenkeel_builder::main()),
        Command::BuildStep { orders } => return Ok(evenkeel_builder::step_main(&orders)),
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints a line. A closed pipe is no reason to stop a cluster, as it is to `println!`.
fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn complain(error: &anyhow::Error) {
    let _ = std::io::stderr().write_all(format!("evenkeel: {}\n", one_line(error)).as_bytes());
}

/// An error with its causes. Many errors already quote theirs, and those aren't repeated.
fn one_line(error: &anyhow::Error) -> String {
    let add = |line: String, cause: String| if line.contains(&cause) { line } else { format!("{line}: {cause}") };
    error.chain().map(ToString::to_string).reduce(add).unwrap_or_default().replace('\n', " ")
}

/// For a command that has no runtime otherwise.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A look-up of a host's name can't be cancelled.
    runtime.shutdown_background();
    outcome
}
