//! Giving freed memory back to the kernel.
//!
//! By itself glibc gives back only the end of a heap, so a process would stay as large as it was in its busiest minute.

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

const PERIOD: Duration = Duration::from_secs(10);
/// A process is calm if it took less of a core than one part in this many.
const CALM: u32 = 10;

/// This process's heap.
pub struct Heap {
    looked: Instant,
    worked: Duration,
}

impl Default for Heap {
    fn default() -> Self {
        Self { looked: Instant::now(), worked: processor_time() }
    }
}

impl Heap {
    /// To be called often. It waits for calm, since trimming holds up other threads, and a busy process would only take
    /// the pages again.
    pub fn trim_if_calm(&mut self) {
        if self.looked.elapsed() >= PERIOD {
            let before = std::mem::take(self);
            if self.worked.saturating_sub(before.worked) * CALM < before.looked.elapsed() {
                trim();
            }
        }
    }
}

fn processor_time() -> Duration {
    let used = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |it| (it.user_time() + it.system_time()).num_microseconds());
    Duration::from_micros(used.unsigned_abs())
}

fn trim() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "only the C library knows which pages the kernel may have back")]
    // SAFETY: it takes the allocator's own locks, and touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
