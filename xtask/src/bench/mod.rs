//! `cargo xtask bench`: measures Evenkeel and upstream Kubernetes the same way, in turns, and prints the ratios.

mod console;
mod growth;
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
use self::table::{Figures, Measure, Samples};
use crate::privilege::Root;
use crate::{cargo, tools};

pub(crate) const STEP: &str = "bench-step";
const WITHOUT_CONSOLE: &str = "evenkeel without its console";
const ROOMY: &str = "evenkeel for growth";
/// Built beside the binary.
const SIMULATOR: &str = "simulator";

pub(crate) fn run(options: &[&str]) -> Result<()> {
    let (rounds, groups) = parse(options)?;
    let root = Root::find()?;
    let for_router = if groups.contains(&"router") { router::PROGRAMS } else { &[] };
    let programs = [tools::SANDBOX, evenkeel_e2e::upstream::PROGRAMS, &["hey"], for_router].concat();
    tools::install(&programs, Some(root));
    tools::require(&programs)?;
    let binary = cargo::platform(&cargo::build(&[cargo::RELEASE, &["--bin", SIMULATOR]].concat())?)?;

    let [mut ours, mut theirs, mut grown] = [(); 3].map(|()| Samples::default());
    let compared = Vec::from_iter(
        groups.iter().copied().filter(|it| ![upgrade::GROUP, console::GROUP, growth::GROUP].contains(it)),
    );
    for round in 1..=rounds {
        let measure = |subject: &str, groups: &[&str]| {
            eprintln!("round {round} of {rounds}: {subject}");
            let mut step = root.command(crate::this_program()?);
            let output = step.arg(STEP).arg(&binary).arg(subject).args(groups).stderr(Stdio::inherit()).output()?;
            ensure!(output.status.success(), "measuring {subject} failed");
            Ok(String::from_utf8(output.stdout)?)
        };
        if !compared.is_empty() {
            ours.add(&measure("evenkeel", &compared)?)?;
            theirs.add(&measure("upstream", &compared)?)?;
        }
        for turn in growth::turns().filter(|_| groups.contains(&growth::GROUP)) {
            grown.add(&measure(ROOMY, &[&turn])?)?;
        }
        for (measure, figure) in
            without_counterpart(&groups, |subject, groups| Ok(serde_json::from_str(&measure(subject, groups)?)?))?
        {
            ours.note(measure, figure);
            theirs.note(measure, Some(f64::NAN));
        }
    }
    let is_growth_alone = groups == [growth::GROUP];
    let (mut table, mut missed) =
        if is_growth_alone { Default::default() } else { table::render(&ours, &theirs, "Upstream") };
    let router = groups.contains(&"router").then(|| table::render(&ours, &ours.of_rival(), "HAProxy"));
    let growth = groups.contains(&growth::GROUP).then(|| growth::render(|name| grown.median(name)));
    for (more, more_missed) in router.into_iter().chain(growth) {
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

/// The groups that upstream has nothing for. Each gets clusters of its own from `measure`.
fn without_counterpart(
    groups: &[&str],
    measure: impl Fn(&str, &[&str]) -> Result<Figures>,
) -> Result<Vec<(&'static Measure, Option<f64>)>> {
    let mut all = Vec::new();
    if groups.contains(&upgrade::GROUP) {
        all.push((&table::UPGRADE, measure("evenkeel", &[upgrade::GROUP])?.remove(table::UPGRADE.name)));
    }
    if groups.contains(&console::GROUP) {
        let (with, without) = (measure("evenkeel", &["idle", console::GROUP])?, measure(WITHOUT_CONSOLE, &["idle"])?);
        all.extend([&table::CONSOLE_PAGE, &table::CONSOLE_LIVE].map(|it| (it, with.get(it.name).copied())));
        let memory = |figures: &Figures| figures.get(table::IDLE_MEMORY.name).copied();
        all.push((&table::CONSOLE_MEMORY, memory(&with).zip(memory(&without)).map(|(with, without)| with - without)));
    }
    Ok(all)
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
    let subject = match subject {
        "upstream" => Subject::Upstream,
        WITHOUT_CONSOLE => Subject::WithoutConsole,
        ROOMY => Subject::Roomy,
        _ => Subject::Evenkeel,
    };
    let figures = round::measure(subject, groups, &binary.with_file_name(SIMULATOR))
        .inspect_err(|_| eprintln!("{}", process::logs().unwrap_or_default()))?;
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}
