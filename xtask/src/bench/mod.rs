//! `cargo xtask bench`: measures Evenkeel and upstream Kubernetes the same way, in turns, and prints the ratios.

mod round;
mod router;
mod table;
mod traffic;
mod upgrade;
mod why;

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_e2e::{platform, process, registry, sandbox};

use self::round::{GROUPS, Subject};
use self::table::Samples;
use crate::privilege::Root;
use crate::{cargo, tools};

pub(crate) const STEP: &str = "bench-step";

pub(crate) fn run(options: &[&str]) -> Result<()> {
    let (rounds, groups) = parse(options)?;
    let root = Root::find()?;
    let for_router = if groups.contains(&"router") { router::PROGRAMS } else { &[] };
    let programs = [tools::SANDBOX, evenkeel_e2e::upstream::PROGRAMS, &["hey"], for_router].concat();
    tools::install(&programs, Some(root));
    tools::require(&programs)?;
    let binary = cargo::platform(&cargo::build(cargo::RELEASE)?)?;

    let (mut ours, mut theirs) = (Samples::default(), Samples::default());
    let (apart, compared): (Vec<_>, Vec<_>) = groups.iter().partition(|group| **group == upgrade::GROUP);
    for round in 1..=rounds {
        let measure = |subject: &str, groups: &[&str]| {
            eprintln!("round {round} of {rounds}: {subject}");
            let mut step = root.command(crate::this_program()?);
            let output = step.arg(STEP).arg(&binary).arg(subject).args(groups).stderr(Stdio::inherit()).output()?;
            ensure!(output.status.success(), "measuring {subject} failed");
            Ok(String::from_utf8(output.stdout)?)
        };
        ours.add(&measure("evenkeel", &compared)?)?;
        theirs.add(&measure("upstream", &compared)?)?;
        if !apart.is_empty() {
            let upgrade: table::Figures = serde_json::from_str(&measure("evenkeel", &apart)?)?;
            ours.note(&table::UPGRADE, upgrade.get(table::UPGRADE.name).copied());
            theirs.note(&table::UPGRADE, Some(f64::NAN));
        }
    }
    let (mut table, mut missed) = table::render(&ours, &theirs, "Upstream");
    if groups.contains(&"router") {
        let (more, more_missed) = table::render(&ours, &ours.of_rival(), "HAProxy");
        table += &format!("\n{more}");
        missed.extend(more_missed);
    }
    println!(
        "\nMedians of {rounds} fresh clusters each, on {} cores.\n\n{table}",
        std::thread::available_parallelism()?
    );
    ensure!(missed.is_empty(), "targets missed: {}", missed.join(", "));
    Ok(())
}

fn parse<'a>(mut options: &[&'a str]) -> Result<(u32, Vec<&'a str>)> {
    let (mut rounds, mut groups) = (3, Vec::new());
    loop {
        options = match options {
            [] => return Ok((rounds, if groups.is_empty() { GROUPS.to_vec() } else { groups })),
            ["--rounds", number, rest @ ..] => {
                rounds =
                    number.parse().ok().filter(|rounds| *rounds > 0).context("--rounds takes a positive number")?;
                rest
            }
            [group, rest @ ..] if GROUPS.contains(group) => {
                groups.push(*group);
                rest
            }
            [other, ..] => bail!("{other} is neither --rounds N nor one of {}", GROUPS.join(", ")),
        };
    }
}

/// Measures one fresh cluster in a sandbox, and prints the figures as JSON. It needs root.
pub(crate) fn step(binary: &Path, subject: &str, groups: &[&str]) -> Result<()> {
    if !sandbox::is_inside() {
        registry::build_images()?;
        let status =
            sandbox::command(crate::this_program()?).arg(STEP).arg(binary).arg(subject).args(groups).status()?;
        ensure!(status.success(), "the sandbox ended with {status}");
        return Ok(());
    }
    platform::install(binary)?;
    let subject = if subject == "upstream" { Subject::Upstream } else { Subject::Evenkeel };
    let figures =
        round::measure(subject, groups).inspect_err(|_| eprintln!("{}", process::logs().unwrap_or_default()))?;
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}
