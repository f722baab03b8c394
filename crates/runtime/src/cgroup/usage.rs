//! What the processes of a group are using.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::{Cgroup, is_v2};

/// v1 writes "no limit" as a number near the largest.
const UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    /// Processor time so far, on all cores together.
    pub cpu: Duration,
    /// The working set: all memory but the files that haven't been used lately.
    pub memory_bytes: u64,
    /// With their threads. The real root group doesn't count them.
    pub processes: u64,
}

impl Usage {
    /// That of the topmost group in sight: the machine's, or that of the container in which the platform runs.
    pub fn of_machine() -> Option<Self> {
        Cgroup(PathBuf::new()).usage()
    }

    /// The memory limit of that same group, which a real machine doesn't have.
    pub fn memory_limit_of_machine() -> Option<u64> {
        let limit = Cgroup(PathBuf::new()).read(if is_v2() { "memory.max" } else { "memory.limit_in_bytes" })?;
        limit.trim().parse().ok().filter(|limit| *limit < UNLIMITED)
    }
}

impl Cgroup {
    /// `None` if the group is gone.
    pub(crate) fn usage(&self) -> Option<Usage> {
        parse(is_v2(), |file| self.read(file))
    }

    fn read(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.folder(file.split('.').next()?).join(file)).ok()
    }
}

fn parse(v2: bool, read: impl Fn(&str) -> Option<String>) -> Option<Usage> {
    let number = |file: &str| read(file)?.trim().parse::<u64>().ok();
    let memory = read("memory.stat")?;
    let (cpu, used, inactive) = if v2 {
        // The real root has no `memory.current`.
        let parts = || counter(&memory, "anon")?.checked_add(counter(&memory, "file")?);
        let cpu = Duration::from_micros(counter(&read("cpu.stat")?, "usage_usec")?);
        (cpu, number("memory.current").or_else(parts)?, "inactive_file")
    } else {
        (Duration::from_nanos(number("cpuacct.usage")?), number("memory.usage_in_bytes")?, "total_inactive_file")
    };
    let memory_bytes = used.saturating_sub(counter(&memory, inactive)?);
    Some(Usage { cpu, memory_bytes, processes: number("pids.current").unwrap_or(0) })
}

fn counter(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_gives_time_and_the_working_set() {
        let stat = ("memory.stat", "anon_thp 1\nanon 500\nfile 400\ninactive_file 300\ntotal_inactive_file 350\n");
        let (cpu, current) = (("cpu.stat", "usage_usec 7\nuser_usec 5\n"), ("memory.current", "1000\n"));
        let v1 = |used| vec![stat, ("cpuacct.usage", "7000\n"), ("memory.usage_in_bytes", used)];
        for (v2, files, memory_bytes) in [
            (true, vec![stat, cpu, current], Some(700)),
            (true, vec![stat, cpu], Some(600)),
            (true, vec![stat, current], None),
            (false, v1("1000\n"), Some(650)),
            (false, v1("100\n"), Some(0)),
            (false, vec![], None),
        ] {
            let found = parse(v2, |name| files.iter().find(|file| file.0 == name).map(|file| file.1.to_owned()));
            let expected =
                memory_bytes.map(|memory_bytes| Usage { cpu: Duration::from_micros(7), memory_bytes, processes: 0 });
            assert_eq!(found, expected, "{files:?}");
        }
    }
}
