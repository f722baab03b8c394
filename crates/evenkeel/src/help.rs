//! Shell completions and manual pages, made from the command line's own description.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::{Build, Cli};

const DESCRIPTION: &str = "\
Evenkeel is an OpenShift-compatible container platform in one program, which oc, kubectl and helm drive.

To try it, run `evenkeel up --demo` as root. It stays in the foreground, and prints the kubeconfig, the sample's URL and \
a link to the web console. `evenkeel down` stops it, and its containers.

The data and the kubeconfig are in /var/lib/evenkeel, and the systemd service takes its settings from \
/etc/default/evenkeel. The manual is in share/doc/evenkeel, below /usr or /usr/local: start at README.md.";

/// Without the commands that only the platform itself runs, which completions would offer though they are hidden.
fn public() -> Command {
    let whole = Cli::command();
    Command::new("evenkeel")
        .version(Build::own().version)
        .about(whole.get_about().cloned().unwrap_or_default())
        .args(whole.get_arguments().cloned())
        .subcommands(whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned())
        .subcommand_required(true)
}

pub(crate) fn completion(shell: Shell) -> Result<()> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(), "evenkeel", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub(crate) fn manual(folder: &Path) -> Result<()> {
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(public().long_about(DESCRIPTION), folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_public_command_has_a_page_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        manual(folder.path()).unwrap();
        let has = |name: &str| folder.path().join(format!("evenkeel{name}.1")).exists();
        assert_eq!(["", "-up", "-release-pack", "-process"].map(has), [true, true, true, false]);
        assert!(public().find_subcommand("serve-demo").is_none());
    }

    #[test]
    fn each_public_argument_has_help() {
        let mut commands = vec![public()];
        while let Some(command) = commands.pop() {
            let is_bare = |it: &&clap::Arg| it.get_help().is_none() && !it.is_hide_set();
            assert_eq!(command.get_arguments().find(is_bare).map(clap::Arg::get_id), None, "{command}");
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
