//! Facts about this machine.

use std::fs;
use std::path::Path;

use evenkeel_runtime::Usage;
use k8s_openapi::api::core::v1::NodeSystemInfo;

use crate::eviction::{Reading, Signal, Thresholds};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    pub(crate) cores: i64,
    pub(crate) memory_bytes: i64,
    pub(crate) storage_bytes: i64,
}

impl Capacity {
    pub(crate) fn measure(dir: &Path) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(1));
        let [memory_bytes, storage_bytes] =
            [Signal::Memory, Signal::Disk].map(|it| measure(it, dir).map_or(0, |it| it.capacity));
        Self { cores, memory_bytes, storage_bytes }
    }

    pub(crate) fn less(self, thresholds: &Thresholds) -> Self {
        let rest = |signal, all: i64| (all - thresholds.least(signal, all)).max(0);
        Self {
            memory_bytes: rest(Signal::Memory, self.memory_bytes),
            storage_bytes: rest(Signal::Disk, self.storage_bytes),
            ..self
        }
    }
}

/// `None` where there is no such limit, as with the inodes of some file systems. The disk is the one that holds `dir`.
pub(crate) fn measure(signal: Signal, dir: &Path) -> Option<Reading> {
    let disk = || nix::sys::statvfs::statvfs(dir).ok();
    let amounts = match signal {
        Signal::Memory => memory()?,
        Signal::Disk => {
            disk().map(|it| [it.blocks_available(), it.blocks()].map(|n| n.saturating_mul(it.fragment_size())))?
        }
        Signal::Inodes => disk().map(|it| [it.files_available(), it.files()])?,
        Signal::Processes => processes()?,
    };
    let [available, capacity] = amounts.map(|amount| amount.try_into().unwrap_or(i64::MAX));
    (capacity > 0).then_some(Reading { available, capacity })
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// The bytes that are available, and all of them. In a container, its own limit may leave less than the machine has.
fn memory() -> Option<[u64; 2]> {
    let table = read("/proc/meminfo");
    let bytes = |label| {
        let kibibytes = table.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
        kibibytes.parse::<u64>().ok()?.checked_mul(1024)
    };
    let (available, all) = (bytes("MemAvailable:")?, bytes("MemTotal:")?);
    let Some(limit) = Usage::memory_limit_of_machine() else { return Some([available, all]) };
    let used = Usage::of_machine().map_or(0, |usage| usage.memory_bytes);
    Some([available.min(limit.saturating_sub(used)), all.min(limit)])
}

fn processes() -> Option<[u64; 2]> {
    let tasks: u64 = read("/proc/loadavg").split([' ', '/']).nth(4)?.parse().ok()?;
    let limits = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"].into_iter();
    let most = limits.filter_map(|file| read(file).parse::<u64>().ok()).min()?;
    Some([most.saturating_sub(tasks), most])
}

pub(crate) fn system_info(version: &str, kubernetes_version: &str) -> NodeSystemInfo {
    let release = read("/etc/os-release");
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux");
    NodeSystemInfo {
        architecture: evenkeel_images::architecture().into(),
        boot_id: read("/proc/sys/kernel/random/boot_id"),
        container_runtime_version: format!("evenkeel://{version}"),
        kernel_version: read("/proc/sys/kernel/osrelease"),
        kubelet_version: kubernetes_version.into(),
        machine_id: read("/etc/machine-id"),
        operating_system: "linux".into(),
        os_image: name.trim_matches('"').into(),
        system_uuid: read("/sys/class/dmi/id/product_uuid"),
        ..NodeSystemInfo::default()
    }
}
