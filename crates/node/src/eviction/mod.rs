//! Keeps the machine from running out of memory, disk space or process IDs, and pods within their storage limits.
//!
//! One task reads a few of the kernel's counters. The others sleep until it finds a shortage, or until a pod with a
//! limit comes. They are apart so that walking a pod's files never delays an eviction for memory.

mod choice;
mod reclaim;
mod signals;
mod tenants;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use evenkeel_cluster::{Key, reference};
use evenkeel_placement::tolerates;
use k8s_openapi::api::core::v1::{Pod, Taint};
pub(crate) use signals::{Reading, Signal};
pub use signals::{ThresholdError, Thresholds};
pub(crate) use tenants::Tenants;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::container::resources::qos_class;
use crate::context::{Context, Shared};
use crate::pod::PodExt;
use crate::{Config, Error, host};

const ON_DISK: [Signal; 2] = [Signal::Disk, Signal::Inodes];
const IN_KERNEL: [Signal; 2] = [Signal::Memory, Signal::Processes];
const INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// Memory is looked at again before it could have gone at this many bytes a second.
const MEMORY_RATE: u64 = 128 << 20;
/// Images are removed once the disk is down to this many times a threshold, so that it may never get there.
const EARLY: i64 = 2;
/// Measuring storage takes at most one part in this many of the time.
const WALK_SHARE: u32 = 20;

/// The node's pressure conditions that hold.
pub(crate) type Pressure = BTreeSet<&'static str>;

/// Why a pod is ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Eviction {
    pub(crate) message: String,
    /// The node's need is to blame, and no limit of the pod's own.
    pub(crate) is_disruption: bool,
}

/// How much there is of something, and how much there should be.
#[derive(Clone, Copy)]
struct Level {
    signal: Signal,
    available: i64,
    least: i64,
}

impl Level {
    fn measure(config: &Config, signal: Signal) -> Option<Self> {
        let Reading { available, capacity } = host::measure(signal, &config.dir)?;
        Some(Self { signal, available, least: config.thresholds.least(signal, capacity) })
    }

    fn is_below(&self, times: i64) -> bool {
        self.available < self.least.saturating_mul(times)
    }
}

fn levels(config: &Config, signals: &[Signal]) -> Vec<Level> {
    signals.iter().filter_map(|signal| Level::measure(config, *signal)).collect()
}

fn shortage(config: &Config, signals: &[Signal], times: i64) -> Option<Level> {
    levels(config, signals).into_iter().find(|level| level.is_below(times))
}

pub(crate) fn pressure_now(config: &Config) -> Pressure {
    levels(config, &Signal::ALL).iter().filter(|level| level.is_below(1)).map(|it| it.signal.condition()).collect()
}

/// The conditions for which a new pod is refused, if it is. One that has asked for memory is let in despite a lack.
pub(crate) fn objection(pressure: &Pressure, pod: &Pod) -> Option<String> {
    let key = "node.kubernetes.io/memory-pressure".into();
    let taint = Taint { key, effect: "NoSchedule".into(), ..Taint::default() };
    let copes = || qos_class(pod) != "BestEffort" || tolerates(pod.spec(), &taint);
    let is_welcome = pressure.is_empty()
        || choice::is_critical(pod)
        || (pressure.iter().eq([&Signal::Memory.condition()]) && copes());
    (!is_welcome).then(|| Vec::from_iter(pressure.iter().copied()).join(" "))
}

pub(crate) async fn run(context: &Shared) -> Result<Infallible, Error> {
    let (kernel_is_short, disk_is_low) = (Notify::new(), Notify::new());
    let relieve_kernel = async {
        loop {
            kernel_is_short.notified().await;
            while evict_one(context, &IN_KERNEL).await? {}
        }
    };
    let relieve_disk = async {
        loop {
            disk_is_low.notified().await;
            reclaim::run(context).await?;
            while evict_one(context, &ON_DISK).await? {
                reclaim::run(context).await?;
            }
        }
    };
    tokio::select! {
        never = watch_levels(context, &kernel_is_short, &disk_is_low) => Ok(never),
        failure = relieve_kernel => failure,
        failure = relieve_disk => failure,
        failure = enforce_limits(context) => failure,
    }
}

async fn watch_levels(context: &Context, kernel_is_short: &Notify, disk_is_low: &Notify) -> Infallible {
    let mut last_seen = HashMap::new();
    loop {
        let mut pause = INTERVAL;
        last_seen.retain(|_, seen: &mut Instant| seen.elapsed() < context.config.pressure_period);
        for level in levels(&context.config, &Signal::ALL) {
            if level.is_below(1) {
                last_seen.insert(level.signal.condition(), Instant::now());
            }
            match level.signal {
                Signal::Disk | Signal::Inodes if level.is_below(EARLY) => disk_is_low.notify_one(),
                Signal::Memory | Signal::Processes if level.is_below(1) => kernel_is_short.notify_one(),
                _ => {}
            }
            if level.signal == Signal::Memory {
                let spare = u64::try_from(level.available - level.least).unwrap_or(0);
                pause = Duration::from_secs(spare / MEMORY_RATE).clamp(SHORTEST_INTERVAL, INTERVAL);
            }
        }
        let pressure: Pressure = last_seen.keys().copied().collect();
        context.pressure.send_if_modified(|known| std::mem::replace(known, pressure.clone()) != pressure);
        sleep(pause).await;
    }
}

/// Says whether there was a shortage, and a pod to evict for it.
async fn evict_one(context: &Shared, signals: &'static [Signal]) -> Result<bool, Error> {
    let own = context.clone();
    let choose = move || {
        let level = shortage(&own.config, signals, 1)?;
        let pods = own.tenants.live().into_iter().filter(|pod| tenants::is_evictable(&own, pod));
        let ranked = pods.filter_map(|pod| {
            let used = tenants::usage(&own, &pod, level.signal);
            Some((choice::rank(&pod, level.signal, used)?, pod, used))
        });
        let (_, pod, used) = ranked.min_by(|a, b| a.0.cmp(&b.0))?;
        // Measuring the pods may have taken long.
        Some((shortage(&own.config, &[level.signal], 1)?, pod, used))
    };
    let Some((Level { signal, available, least }, pod, used)) = spawn_blocking(choose).await? else { return Ok(false) };
    announce(context, "EvictionThresholdMet", format!("Attempting to reclaim {}", signal.resource()));
    let message = choice::explain(&pod, signal, [least, available, used]);
    tenants::evict(context, &pod, Eviction { message, is_disruption: true }).await;
    Ok(true)
}

async fn enforce_limits(context: &Shared) -> Result<Infallible, Error> {
    let mut pause = INTERVAL;
    loop {
        context.tenants.limited.notified().await;
        loop {
            sleep(pause).await;
            let (own, began, mut pods) = (context.clone(), Instant::now(), context.tenants.live());
            pods.retain(|pod| choice::limits_storage(pod));
            if pods.is_empty() {
                break;
            }
            let judge = move || {
                let pods = pods.into_iter().filter(|pod| tenants::is_evictable(&own, pod));
                Vec::from_iter(
                    pods.filter_map(|pod| Some((choice::excess(&pod, &tenants::footprint(&own, &pod))?, pod))),
                )
            };
            let over = spawn_blocking(judge).await?;
            pause = INTERVAL.max(began.elapsed() * WALK_SHARE);
            let evictions = over.iter().map(|(message, pod)| {
                tenants::evict(context, pod, Eviction { message: message.clone(), is_disruption: false })
            });
            futures::future::join_all(evictions).await;
        }
    }
}

/// Records a warning about the node, if that is known. Eviction doesn't wait for the API.
fn announce(context: &Context, reason: &str, message: String) {
    if let Some(node) = context.known_node().and_then(|nodes| nodes.get(&Key::global(&context.config.name))) {
        context.events.warning(reference(&*node), reason, message);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::pod;

    #[test]
    fn under_pressure_few_pods_are_let_in() {
        let asks = json!({"containers": [{"resources": {"requests": {"memory": "1Mi"}}}]});
        for (pressure, spec, expected) in [
            (&[][..], json!({}), None),
            (&["MemoryPressure"], json!({}), Some("MemoryPressure")),
            (&["MemoryPressure"], json!({"tolerations": [{"operator": "Exists"}]}), None),
            (&["MemoryPressure"], asks.clone(), None),
            (&["MemoryPressure", "DiskPressure"], asks, Some("DiskPressure MemoryPressure")),
            (&["DiskPressure"], json!({"priority": 2_000_000_000}), None),
        ] {
            assert_eq!(objection(&pressure.iter().copied().collect(), &pod(&spec)).as_deref(), expected, "{spec}");
        }
    }
}
