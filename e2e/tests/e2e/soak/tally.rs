//! Counting all that the platform could leak.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Process, Run, words};

/// Together longer than a node keeps an idle connection to the API.
const LOOKS: usize = 8;
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
/// A chain keeps its rule for each number of endpoints up to this, once a Service has had so many.
const KEPT_DRAWS: u32 = 8;

/// Each count, with how much it may vary at rest: a heap's free space, connections in use, and the store's journal.
const OF_PROCESSES: [(&str, u64); 2] = [("memory, KiB", 6 << 10), ("descriptors", 20)];
const OF_MACHINES: [(&str, u64); 6] =
    [("processes", 0), ("mounts", 0), ("cgroups", 0), ("rules", 0), ("links and routes", 0), ("disk, KiB", 8 << 10)];

pub(super) struct Tally(BTreeMap<&'static str, Count>);

/// What a count is made of, so that a failure can say which parts grew.
#[derive(Default)]
struct Count(BTreeMap<String, u64>);

impl Count {
    fn add(&mut self, part: impl Into<String>, amount: u64) {
        *self.0.entry(part.into()).or_default() += amount;
    }

    fn add_lines(&mut self, machine: &Machine, command: &str) -> Result<()> {
        let output = machine.command(command).succeeds()?;
        output.lines().for_each(|line| self.add(format!("{}: {line}", machine.name), 1));
        Ok(())
    }

    fn total(&self) -> u64 {
        self.0.values().sum()
    }

    fn gains_since(&self, before: &Self) -> String {
        let gain = |(part, now): (&String, &u64)| {
            let gain = now.checked_sub(before.0.get(part).copied().unwrap_or(0)).filter(|gain| *gain > 0)?;
            Some(format!("\n  +{gain} {part}"))
        };
        self.0.iter().filter_map(gain).collect()
    }
}

impl Tally {
    /// The least of several looks, since what is under way passes and a leak doesn't.
    pub(super) fn least(machines: &[Machine]) -> Result<Self> {
        let mut least = BTreeMap::<_, Count>::new();
        for _ in 0..LOOKS {
            std::thread::sleep(BETWEEN_LOOKS);
            let names = OF_PROCESSES.iter().chain(&OF_MACHINES).map(|it| it.0);
            for (name, count) in names.zip(look(machines)?) {
                if least.get(name).is_none_or(|known| count.total() < known.total()) {
                    least.insert(name, count);
                }
            }
        }
        Ok(Self(least))
    }

    pub(super) fn totals(&self) -> BTreeMap<&str, u64> {
        self.0.iter().map(|(name, count)| (*name, count.total())).collect()
    }

    pub(super) fn processes_grown_since(&self, before: &Self) -> String {
        self.grown(before, &OF_PROCESSES)
    }

    pub(super) fn machines_grown_since(&self, before: &Self) -> String {
        self.grown(before, &OF_MACHINES)
    }

    fn grown(&self, before: &Self, counts: &[(&str, u64)]) -> String {
        let grown = counts.iter().filter(|(name, slack)| self.0[name].total() > before.0[name].total() + slack);
        grown.map(|(name, _)| format!("\n{name}:{}", self.0[name].gains_since(&before.0[name]))).collect()
    }
}

fn look(machines: &[Machine]) -> Result<[Count; 8]> {
    let mut all: [Count; 8] = Default::default();
    let [memory, descriptors, processes, mounts, cgroups, rules, routes, disk] = &mut all;
    for Process { id, .. } in Process::all()?.iter().filter(|it| it.name.starts_with("evenkeel") || it.name == "exe") {
        let read = |file| fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
        let name = format!("{id} {}", Vec::from_iter(read("cmdline").split('\0').skip(1).take(2)).join(" "));
        let private = read("status").lines().find_map(|line| line.strip_prefix("RssAnon:").map(first_number));
        memory.add(&name, private.unwrap_or(Ok(0))?);
        open_files(*id, &read("net/tcp")).for_each(|file| descriptors.add(format!("{name}: {file}"), 1));
        processes.add(name, 1);
    }
    mounts.add_lines(&machines[0], "cat /proc/self/mounts")?;
    cgroups.add_lines(&machines[0], "find /sys/fs/cgroup -type d")?;
    for machine in machines {
        add_rules(machine, rules)?;
        let lists = ["ip -oneline link", "ip -4 route show table all", "ip rule"];
        lists.iter().try_for_each(|list| routes.add_lines(machine, list))?;
        add_folders(machine, disk)?;
    }
    Ok(all)
}

/// Sockets are told by kind only, since each has a number of its own. The kernel's `table` knows those of TCP.
fn open_files(process: u32, table: &str) -> impl Iterator<Item = String> {
    let inodes = table.lines().filter_map(|row| row.split_whitespace().nth(9));
    let tcp = BTreeSet::from_iter(inodes.map(|inode| format!("socket:[{inode}]")));
    let entries = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let files = entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string()));
    files.map(move |file| match file.starts_with("socket:") {
        true if tcp.contains(&file) => "a TCP socket".into(),
        true => "another socket".into(),
        false => file,
    })
}

/// Lines of nftables, without what is kept on purpose: one of each small draw, and the hairpins of the last pods to
/// leave, which stay until the table's next change.
fn add_rules(machine: &Machine, rules: &mut Count) -> Result<()> {
    let (all, mut draws) = (machine.command("nft list ruleset").succeeds()?, BTreeSet::new());
    for line in all.split("\n\n").filter(|part| !part.contains("set hairpins")).flat_map(str::lines) {
        let is_small_draw = (1..=KEPT_DRAWS).any(|count| line.contains(&format!("random mod {count} offset")));
        if !(is_small_draw && draws.insert(line)) {
            rules.add(format!("{}: {}", machine.name, line.trim()), 1);
        }
    }
    Ok(())
}

/// The logs are rotated, at sizes that half an hour doesn't reach.
fn add_folders(machine: &Machine, disk: &mut Count) -> Result<()> {
    let mut du = words("du -xk --separate-dirs --exclude=logs --exclude=audit*.log*");
    for line in du.arg(&machine.data).outcome()?.stdout.lines() {
        let folder = line.split_once('\t').context("no folder")?.1;
        disk.add(Vec::from_iter(folder.split('/').take(6)).join("/"), first_number(line)?);
    }
    Ok(())
}

fn first_number(text: &str) -> Result<u64> {
    Ok(text.split_whitespace().next().context("no number")?.parse()?)
}
