//! The metrics that every Prometheus client gives of its process.

use std::fs;

use super::metrics::Page;

/// The unit of times in `/proc`.
const TICKS_A_SECOND: f64 = 100.0;

pub(super) fn write(page: &mut Page) {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (stat, status) = (read("/proc/self/stat"), read("/proc/self/status"));
    // Fields are numbered as in proc(5). The second is a name in brackets, which may hold spaces.
    let seconds = |field: usize| Some(word(stat.rsplit_once(") ")?.1, field - 3)? / TICKS_A_SECOND);
    let bytes = |name| Some(after(&status, name)? * 1024.0);
    let started = after(&read("/proc/stat"), "btime").zip(seconds(22)).map(|(boot, since)| boot + since);
    let used = seconds(14).zip(seconds(15)).map(|(user, system)| user + system);
    let open = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as f64);
    for (name, sort, help, value) in [
        ("process_cpu_seconds_total", "counter", "Processor time used.", used),
        ("process_resident_memory_bytes", "gauge", "Resident memory.", bytes("VmRSS:")),
        ("process_virtual_memory_bytes", "gauge", "Virtual memory.", bytes("VmSize:")),
        ("process_start_time_seconds", "gauge", "When the process started, in Unix time.", started),
        ("process_open_fds", "gauge", "Open files.", open),
        ("process_max_fds", "gauge", "The limit of open files.", after(&read("/proc/self/limits"), "Max open files")),
    ] {
        if let Some(value) = value {
            page.family(name, sort, help).value(value);
        }
    }
}

fn word(text: &str, index: usize) -> Option<f64> {
    text.split_whitespace().nth(index)?.parse().ok()
}

/// The number that follows `name` at the start of a line.
fn after(text: &str, name: &str) -> Option<f64> {
    word(text.lines().find_map(|line| line.strip_prefix(name))?, 0)
}
