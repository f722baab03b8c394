//! Control groups, v2 and v1. Each runtime has one group at the top, with one child for its shims and one for each
//! container. Containers that share limits have a group between.

mod devices;
pub(crate) mod usage;

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::Pid;

use crate::error::{Context, Error, Result};
use crate::folder::{entries, or_absent};
use crate::spec::{Limits, Mount, Record, Spec};
use crate::sys;

pub(crate) const ROOT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const CPU_PERIOD_MICROS: i64 = 100_000;

fn is_v2() -> bool {
    statfs(ROOT).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

fn is_hierarchy(path: &Path) -> bool {
    statfs(path).is_ok_and(|found| [CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC].contains(&found.filesystem_type()))
}

/// Where the hierarchies are mounted: one for v2, many for v1.
fn hierarchies() -> Vec<PathBuf> {
    if is_v2() {
        return vec![ROOT.into()];
    }
    entries(Path::new(ROOT)).unwrap_or_default().into_iter().filter(|p| !p.is_symlink() && is_hierarchy(p)).collect()
}

/// The controllers that containers need and this machine lacks.
pub(crate) fn missing_controllers() -> Vec<&'static str> {
    if is_v2() {
        let offered = fs::read_to_string(Path::new(ROOT).join("cgroup.controllers")).unwrap_or_default();
        return CONTROLLERS.into_iter().filter(|name| !offered.split_whitespace().any(|o| o == *name)).collect();
    }
    CONTROLLERS.into_iter().chain(["devices"]).filter(|name| !is_hierarchy(&Path::new(ROOT).join(name))).collect()
}

/// A group, named by its path below the top of every hierarchy.
#[derive(Clone, Debug)]
pub(crate) struct Cgroup(pub(crate) PathBuf);

impl Cgroup {
    pub(crate) fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// A container's group, given the runtime's.
    pub(crate) fn of_container(&self, id: &str, record: &Record) -> Self {
        Self(self.0.join(record.group.as_deref().unwrap_or_default()).join(id))
    }

    fn folder(&self, controller: &str) -> PathBuf {
        Path::new(ROOT).join(if is_v2() { "" } else { controller }).join(&self.0)
    }

    fn set(&self, file: &str, value: &str) -> Result<()> {
        let path = self.folder(file.split('.').next().unwrap_or_default()).join(file);
        // Which swap files exist depends on how the kernel was built and booted.
        if file.contains("sw") && !path.exists() {
            return Ok(());
        }
        fs::write(&path, value).at("write", &path)
    }

    /// Moves this process here, out of the reach of whichever service manager started the platform.
    pub(crate) fn enter(&self) -> Result<()> {
        // A new v1 cpuset has no cores and takes no process, and no service manager tracks processes by it.
        for hierarchy in hierarchies().into_iter().filter(|path| !path.join("cpuset.cpus").exists() || is_v2()) {
            let folder = hierarchy.join(&self.0);
            fs::create_dir_all(&folder).at("create", &folder)?;
            fs::write(folder.join("cgroup.procs"), "0").at("join", &folder)?;
        }
        Ok(())
    }

    /// Creates a container's group, with its limits and its device filter.
    pub(crate) fn create(&self, spec: &Spec) -> Result<()> {
        let v2 = is_v2();
        for controller in CONTROLLERS.into_iter().chain(["devices"]) {
            let folder = self.folder(controller);
            fs::create_dir_all(&folder).at("create", &folder)?;
        }
        let parents: Vec<&Path> = self.0.ancestors().skip(1).collect();
        for parent in parents.iter().rev().filter(|_| v2) {
            let file = Path::new(ROOT).join(parent).join("cgroup.subtree_control");
            fs::write(&file, "+cpu +memory +pids").at("enable controllers in", &file)?;
        }
        if let (Some(limits), Some(parent)) = (&spec.group_limits, parents.first()) {
            Self(parent.into()).limit(limits)?;
        }
        if !spec.security.privileged {
            self.filter_devices()?;
        }
        if v2 {
            self.set("memory.oom.group", "1")?;
        }
        self.limit(&spec.limits)
    }

    fn filter_devices(&self) -> Result<()> {
        if is_v2() {
            let folder = self.folder("");
            let group = File::open(&folder).at("open", &folder)?;
            return sys::attach_device_filter(group.as_fd(), &devices::program()).at("filter devices in", &folder);
        }
        self.set("devices.deny", "a")?;
        devices::rules().try_for_each(|rule| self.set("devices.allow", &rule))
    }

    fn limit(&self, limits: &Limits) -> Result<()> {
        settings(limits, is_v2()).iter().try_for_each(|(file, value)| self.set(file, value))
    }

    /// Changes the limits of a group that is in use. Refuses a memory limit for which the kernel would have to kill.
    pub(crate) fn resize(&self, limits: &Limits) -> Result<()> {
        let Some(limit) = limits.memory_bytes else { return self.limit(limits) };
        let read = |file: &str| fs::read_to_string(self.folder("memory").join(file)).unwrap_or_default();
        let counter = if is_v2() { "anon " } else { "total_rss " };
        let used = read("memory.stat").lines().find_map(|line| line.strip_prefix(counter)?.parse().ok());
        if let Some(used) = used.filter(|used| *used > limit) {
            return Err(Error::MemoryInUse { used, limit });
        }
        // On v1 the limit with swap may never be the lower of the two.
        if read("memory.limit_in_bytes").trim().parse().is_ok_and(|old: i64| old < limit) {
            self.set("memory.memsw.limit_in_bytes", &limit.to_string())?;
        }
        self.limit(limits)
    }

    /// Shows a container its own limits, which language runtimes size themselves by. libcontainer's own cgroup
    /// mounts are writable on v1, so a container's root could lift its limits through them.
    pub(crate) fn views(&self) -> Vec<Mount> {
        let view = |name: &str| Mount {
            source: self.folder(name),
            target: Path::new(ROOT).join(name),
            read_only: true,
            ..Mount::default()
        };
        if is_v2() {
            return vec![view("")];
        }
        let names = ["cpu", "cpuacct", "cpu,cpuacct", "cpuset", "memory", "pids"];
        names.into_iter().filter(|name| is_hierarchy(&Path::new(ROOT).join(name))).map(view).collect()
    }

    /// Whether the kernel has killed a process here for lack of memory.
    pub(crate) fn ran_out_of_memory(&self) -> bool {
        let file = self.folder("memory").join(if is_v2() { "memory.events" } else { "memory.oom_control" });
        let counters = fs::read_to_string(file).unwrap_or_default();
        counters.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }

    /// Kills all that runs in the group and below it, and removes it.
    pub(crate) fn destroy(&self) -> Result<()> {
        hierarchies().iter().try_for_each(|hierarchy| destroy(&hierarchy.join(&self.0)))
    }
}

fn destroy(folder: &Path) -> Result<()> {
    let mut attempts = 0;
    loop {
        match or_absent(fs::remove_dir(folder)) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) && attempts < 500 => attempts += 1,
            outcome => return outcome.at("remove", folder),
        }
        let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        // A process of another PID namespace is listed as 0, which to `kill` means our own group.
        for pid in members.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid > 0) {
            let _ = sys::kill(Pid::from_raw(pid), libc::SIGKILL);
        }
        entries(folder)?.iter().filter(|path| path.is_dir()).try_for_each(|child| destroy(child))?;
        // v1 has no way to wait for a group to empty.
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The files to write, in order.
fn settings(limits: &Limits, v2: bool) -> Vec<(&'static str, String)> {
    let shares = (limits.cpu_request_milli.saturating_mul(1024) / 1000).clamp(2, 262_144);
    let quota = limits.cpu_limit_milli.map(|milli| (milli.min(1 << 30) * CPU_PERIOD_MICROS / 1000).max(1000));
    let memory = limits.memory_bytes.map(|bytes| bytes.to_string());
    let processes = ("pids.max", limits.processes.map(|count| count.to_string()));
    let all = if v2 {
        vec![
            ("cpu.weight", Some((1 + (shares - 2) * 9999 / 262_142).to_string())),
            ("cpu.max", quota.map(|quota| format!("{quota} {CPU_PERIOD_MICROS}"))),
            ("memory.swap.max", memory.as_ref().map(|_| "0".into())),
            ("memory.max", memory),
            processes,
        ]
    } else {
        vec![
            ("cpu.shares", Some(shares.to_string())),
            ("cpu.cfs_quota_us", quota.map(|quota| quota.to_string())),
            ("memory.limit_in_bytes", memory.clone()),
            ("memory.memsw.limit_in_bytes", memory),
            processes,
        ]
    };
    all.into_iter().filter_map(|(file, value)| Some((file, value?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_become_the_files_of_each_version() {
        let limited =
            Limits { memory_bytes: Some(4096), cpu_limit_milli: Some(1), cpu_request_milli: 1000, ..Limits::default() };
        let free = Limits { processes: Some(9), ..Limits::default() };
        for (limits, v2, expected) in [
            (&free, false, "cpu.shares=2 pids.max=9"),
            (&free, true, "cpu.weight=1 pids.max=9"),
            (&limited, true, "cpu.weight=39 cpu.max=1000 100000 memory.swap.max=0 memory.max=4096"),
            (
                &limited,
                false,
                "cpu.shares=1024 cpu.cfs_quota_us=1000 memory.limit_in_bytes=4096 memory.memsw.limit_in_bytes=4096",
            ),
        ] {
            let found: Vec<_> = settings(limits, v2).iter().map(|(file, value)| format!("{file}={value}")).collect();
            assert_eq!(found.join(" "), expected);
        }
    }
}
