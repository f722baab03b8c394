//! `evenkeel status`.

use std::process::ExitCode;

use anyhow::Result;
use evenkeel_supervisor::remote;

use crate::data_dir::{DataDir, Found};
use crate::join::removal;
use crate::{say, up};

/// Succeeds only if every process is ready.
pub(crate) fn run(dir: &DataDir) -> Result<ExitCode> {
    if dir.inspect()? != Found::Cluster {
        say(format_args!("Evenkeel is not running: there is no cluster in {dir}."));
        return Ok(ExitCode::FAILURE);
    }
    let Some(status) = remote::status(dir.path())? else {
        let start = up::command(if dir.membership().exists() { "join" } else { "up" }, dir);
        match dir.removed().exists() {
            true => say(format_args!("Evenkeel is not running: {}.", removal::explain(dir))),
            false => say(format_args!("Evenkeel is not running. Start it with `{start}`.")),
        }
        return Ok(ExitCode::FAILURE);
    };
    say(format_args!("Evenkeel is running in {dir}, supervised by process {}.\n", status.pid));
    let width = status.processes.iter().map(|it| it.parts.join(",").len()).fold("PARTS".len(), usize::max);
    let row = |[name, parts, pid, restarts, ready]: [&str; 5]| {
        say(format_args!("{name:<10}{parts:<width$}   {pid:<10}{restarts:<11}{ready}"));
    };
    row(["PROCESS", "PARTS", "PID", "RESTARTS", "READY"]);
    for it in &status.processes {
        let pid = it.pid.map_or("-".into(), |pid| pid.to_string());
        row([&it.name, &it.parts.join(","), &pid, &it.restarts.to_string(), if it.ready { "yes" } else { "no" }]);
    }
    for (name, cause) in status.processes.iter().filter_map(|it| Some((&it.name, it.last_failure.as_ref()?))) {
        say(format_args!("\nThe last failure of {name}: {cause}"));
    }
    Ok(if status.processes.iter().all(|it| it.ready) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
