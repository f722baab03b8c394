//! Shell completions and manual pages, made from the command line's own description.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::{Build, Cli};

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
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(public(), folder));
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
}
