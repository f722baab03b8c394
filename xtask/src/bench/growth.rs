//! How time and memory grow with ten times the work. Each size of each load has a cluster of its own.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::worker;

use super::round::Round;
use super::table::{Figures, rounded};

pub(super) const GROUP: &str = "growth";
/// The default has no room for 1,000 nodes.
pub(super) const FLAGS: &str = "--pod-range 10.128.0.0/12";

const FACTOR: u32 = 10;
const MOST_P99: f64 = 100.0;
/// The simulator's name for each, what it counts, and its smaller size.
const LOADS: [(&str, &str, u32); 3] =
    [("objects", "objects", 10_000), ("watchers", "watchers", 100), ("nodes", "simulated nodes", 100)];
const FIGURES: [&str; 3] = ["seconds", "MiB", "p99"];

/// What [`Round::grow`] takes, for each cluster of a round.
pub(super) fn turns() -> impl Iterator<Item = String> {
    LOADS.into_iter().flat_map(|(load, _, small)| [small, small * FACTOR].map(|size| format!("{load} {size}")))
}

impl Round {
    pub(super) fn grow(&mut self, simulator: &Path, turn: &str) -> Result<()> {
        let token = turn.starts_with("nodes").then(worker::token).transpose()?;
        let (before, mut command) = (self.memory()?, Command::new(simulator));
        command.arg(&self.kubeconfig).args(turn.split(' ')).args(token);
        let mut load = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        self.bystanders.push(load.id());
        let line = BufReader::new(load.stdout.take().context("no output")?).lines().next();
        let mut figures: Figures = serde_json::from_str(&line.context("the simulator has failed")??)?;
        figures.insert("MiB".into(), self.memory()? - before);
        figures.into_iter().for_each(|(name, figure)| self.note_as(format!("{turn}: {name}"), figure));
        ensure!(load.wait()?.success(), "the simulator has failed");
        Ok(())
    }
}

/// A Markdown table, and what misses its target. `median` gives a figure by its name.
pub(super) fn render(median: impl Fn(&str) -> Option<f64>) -> (String, Vec<String>) {
    let mut table = "| Load | Time, s | Added memory, MiB | A write's p99, ms |\n|---|--:|--:|--:|\n".to_owned();
    let mut missed = Vec::new();
    for (load, unit, small) in LOADS {
        let sizes = [small, small * FACTOR];
        let rows = sizes.map(|size| FIGURES.map(|it| median(&format!("{load} {size}: {it}")).unwrap_or(f64::NAN)));
        for (size, row) in sizes.iter().zip(rows) {
            table += &format!("| {size} {unit} | {} |\n", row.map(rounded).join(" | "));
            missed.extend(
                (row[2] >= MOST_P99 || row.iter().any(|it| it.is_nan())).then(|| format!("p99 with {size} {unit}")),
            );
        }
        let growth = [0, 1].map(|column| rows[1][column] / rows[0][column]);
        table += &format!("| Growth, times | {} | |\n", growth.map(rounded).join(" | "));
        let over = ["time", "memory"].into_iter().zip(growth).filter(|(_, growth)| *growth > FACTOR.into());
        missed.extend(over.map(|(what, _)| format!("growth of {what} with {unit}")));
    }
    (table, missed)
}

#[cfg(test)]
mod tests {
    #[test]
    fn growth_beyond_the_work_is_a_miss_and_so_is_a_slow_write() {
        let (table, missed) = super::render(|name| match name {
            "objects 100000: seconds" => Some(11.0),
            "watchers 1000: MiB" => Some(10.0),
            "nodes 1000: p99" => Some(100.0),
            _ => Some(1.0),
        });
        assert_eq!(missed, ["growth of time with objects", "p99 with 1000 simulated nodes"]);
        assert!(table.contains("| Growth, times | 1.00 | 10.0 | |"), "{table}");
    }
}
