//! Counting all that the platform could leak.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Process, Run, words};

const LOOKS: usize = 5;
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);

/// Each count, with how much it may vary at rest: a heap's free space, idle connections, and the store's journal.
const OF_PROCESSES: [(&str, u64); 2] = [("memory, KiB", 6 << 10), ("descriptors", 20)];
const OF_MACHINES: [(&str, u64); 6] =
    [("processes", 0), ("mounts", 0), ("cgroups", 0), ("rules", 0), ("links and routes", 0), ("disk, KiB", 8 << 10)];

#[derive(Debug)]
pub(super) struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    /// The least of several looks, since what is under way passes and a leak doesn't.
    pub(super) fn least(machines: &[Machine]) -> Result<Self> {
        let mut least = BTreeMap::new();
        for _ in 0..LOOKS {
            std::thread::sleep(BETWEEN_LOOKS);
            let names = OF_PROCESSES.iter().chain(&OF_MACHINES).map(|it| it.0);
            for (name, count) in names.zip(look(machines)?) {
                least.entry(name).and_modify(|known: &mut u64| *known = count.min(*known)).or_insert(count);
            }
        }
        Ok(Self(least))
    }

    pub(super) fn processes_grown_since(&self, before: &Self) -> Vec<&'static str> {
        self.grown(before, &OF_PROCESSES)
    }

    pub(super) fn machines_grown_since(&self, before: &Self) -> Vec<&'static str> {
        self.grown(before, &OF_MACHINES)
    }

    fn grown(&self, before: &Self, counts: &[(&'static str, u64)]) -> Vec<&'static str> {
        counts.iter().filter(|(name, slack)| self.0[name] > before.0[name] + slack).map(|it| it.0).collect()
    }
}

fn look(machines: &[Machine]) -> Result<[u64; 8]> {
    let own =
        Vec::from_iter(Process::all()?.into_iter().filter(|it| it.name.starts_with("evenkeel") || it.name == "exe"));
    let (mut memory, mut descriptors) = (0, 0);
    for Process { id, .. } in &own {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        memory += status.lines().find_map(|line| line.strip_prefix("RssAnon:")).map_or(Ok(0), first_number)?;
        descriptors += fs::read_dir(format!("/proc/{id}/fd")).map_or(0, Iterator::count) as u64;
    }
    let lines = |machines: &[Machine], commands: &[&str]| {
        let all = machines.iter().flat_map(|machine| commands.iter().map(|line| machine.command(line).succeeds()));
        all.map(|output| Ok(output?.lines().count() as u64)).sum::<Result<u64>>()
    };
    // The logs are rotated, at sizes that half an hour doesn't reach.
    let mut du = words("du -sxkc --exclude=logs --exclude=audit*.log*");
    let disk = du.args(machines.iter().map(|machine| &machine.data)).outcome()?.stdout;
    Ok([
        memory,
        descriptors,
        own.len() as u64,
        lines(&machines[..1], &["cat /proc/self/mounts"])?,
        lines(&machines[..1], &["find /sys/fs/cgroup -type d"])?,
        machines.iter().map(rules).sum::<Result<_>>()?,
        lines(machines, &["ip -oneline link", "ip -4 route show table all", "ip rule"])?,
        first_number(disk.lines().last().unwrap_or_default())?,
    ])
}

/// Lines of nftables. The hairpins of the last pods to leave stay until the table's next change, so they don't count.
fn rules(machine: &Machine) -> Result<u64> {
    let all = machine.command("nft list ruleset").succeeds()?;
    Ok(all.split("\n\n").filter(|part| !part.contains("set hairpins")).flat_map(str::lines).count() as u64)
}

fn first_number(text: &str) -> Result<u64> {
    Ok(text.split_whitespace().next().context("no number")?.parse()?)
}
