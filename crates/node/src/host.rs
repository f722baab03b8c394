//! Facts about this machine.

use std::fs;
use std::path::Path;

use k8s_openapi::api::core::v1::NodeSystemInfo;

const SCARCE_MEMORY_BYTES: i64 = 100 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    pub(crate) cores: i64,
    pub(crate) memory_bytes: i64,
    pub(crate) storage_bytes: i64,
}

impl Capacity {
    pub(crate) fn measure(dir: &Path) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(1));
        Self { cores, memory_bytes: memory("MemTotal:").unwrap_or(0), storage_bytes: storage(dir).map_or(0, |s| s.0) }
    }
}

/// What the machine is running short of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pressure {
    pub(crate) memory: bool,
    pub(crate) disk: bool,
    pub(crate) processes: bool,
}

impl Pressure {
    pub(crate) fn measure(dir: &Path) -> Self {
        let tasks = read("/proc/loadavg").split([' ', '/']).nth(4).and_then(|count| count.parse::<i64>().ok());
        let most = read("/proc/sys/kernel/pid_max").parse::<i64>().ok();
        Self {
            memory: memory("MemAvailable:").is_some_and(|bytes| bytes < SCARCE_MEMORY_BYTES),
            disk: storage(dir).is_some_and(|(total, free)| free < (total / 10).min(5 << 30)),
            processes: tasks.zip(most).is_some_and(|(tasks, most)| tasks > most - most / 20),
        }
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn memory(label: &str) -> Option<i64> {
    let table = read("/proc/meminfo");
    let kibibytes = table.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    kibibytes.parse::<i64>().ok()?.checked_mul(1024)
}

/// Total and free bytes.
fn storage(dir: &Path) -> Option<(i64, i64)> {
    let found = nix::sys::statvfs::statvfs(dir).ok()?;
    let bytes = |blocks: u64| i64::try_from(blocks.saturating_mul(found.fragment_size())).ok();
    bytes(found.blocks()).zip(bytes(found.blocks_available()))
}

/// The architecture as Kubernetes names it.
pub(crate) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(crate) fn system_info(kubernetes_version: &str) -> NodeSystemInfo {
    let release = read("/etc/os-release");
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux");
    NodeSystemInfo {
        architecture: architecture().into(),
        boot_id: read("/proc/sys/kernel/random/boot_id"),
        container_runtime_version: concat!("evenkeel://", env!("CARGO_PKG_VERSION")).into(),
        kernel_version: read("/proc/sys/kernel/osrelease"),
        kubelet_version: kubernetes_version.into(),
        machine_id: read("/etc/machine-id"),
        operating_system: "linux".into(),
        os_image: name.trim_matches('"').into(),
        system_uuid: read("/sys/class/dmi/id/product_uuid"),
        ..NodeSystemInfo::default()
    }
}
