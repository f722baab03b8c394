//! Slows down the guessing of passwords. Each failure is a debt of time, and too much debt refuses further attempts.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const REMEMBERED: usize = 10_000;

/// How many failures may come at once, and the time after which one is forgiven.
struct Allowance {
    burst: u32,
    period: Duration,
}

/// For a name from one address, for an address, and for a name. The first is so much tighter than the last that one
/// machine can't lock a user out.
const ALLOWANCES: [Allowance; 3] = [
    Allowance { burst: 5, period: Duration::from_secs(30) },
    Allowance { burst: 30, period: Duration::from_secs(3) },
    Allowance { burst: 50, period: Duration::from_secs(6) },
];

#[derive(Default)]
pub(super) struct Throttle {
    /// When each debt will be paid. Keys are hashes, so that a long name takes no more room.
    debts: Mutex<HashMap<u64, Instant>>,
    hasher: RandomState,
}

/// Who is trying: a key for each of [`ALLOWANCES`].
#[derive(Clone, Copy)]
pub(super) struct Attempt([u64; 3]);

impl Throttle {
    pub(super) fn attempt(&self, name: &str, address: Option<IpAddr>) -> Attempt {
        // Many providers ignore the case of a name.
        let name = name.trim().to_lowercase();
        let keys = [(0, name.as_str(), address), (1, "", address), (2, name.as_str(), None)];
        Attempt(keys.map(|key| self.hasher.hash_one(key)))
    }

    /// Otherwise, how long to wait.
    pub(super) fn check(&self, attempt: Attempt) -> Result<(), Duration> {
        let (debts, now) = (self.debts.lock(), Instant::now());
        let excess = |(key, allowance): (&u64, &Allowance)| {
            let debt = debts.get(key)?.saturating_duration_since(now);
            debt.checked_sub(allowance.period * (allowance.burst - 1)).filter(|excess| !excess.is_zero())
        };
        attempt.0.iter().zip(&ALLOWANCES).filter_map(excess).max().map_or(Ok(()), Err)
    }

    /// Counts the attempt as failed before its outcome is known, so that neither haste nor hanging up gains anything.
    pub(super) fn charge(&self, attempt: Attempt) -> Result<(), Duration> {
        self.check(attempt)?;
        let (mut debts, now) = (self.debts.lock(), Instant::now());
        if debts.len() >= REMEMBERED {
            let mut ends: Vec<_> = debts.values().copied().collect();
            let median = *ends.select_nth_unstable(REMEMBERED / 2).1;
            debts.retain(|_, paid| *paid > median.max(now));
        }
        for (key, allowance) in attempt.0.into_iter().zip(&ALLOWANCES) {
            let paid = debts.entry(key).or_insert(now);
            *paid = now.max(*paid) + allowance.period;
        }
        Ok(())
    }

    /// Takes back the charge for an attempt that succeeded, and no earlier one.
    pub(super) fn refund(&self, attempt: Attempt) {
        let mut debts = self.debts.lock();
        for (key, allowance) in attempt.0.into_iter().zip(&ALLOWANCES) {
            debts.entry(key).and_modify(|paid| *paid = paid.checked_sub(allowance.period).unwrap_or(*paid));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(throttle: &Throttle, name: &str, host: u32) -> Attempt {
        throttle.attempt(name, Some(IpAddr::V4(host.into())))
    }

    #[tokio::test(start_paused = true)]
    async fn failures_slow_down_their_own_source_and_successes_cost_nothing() {
        let throttle = Throttle::default();
        let guess = from(&throttle, "ada", 1);
        for _ in 0..100 {
            throttle.charge(guess).unwrap();
            throttle.refund(guess);
        }
        assert_eq!((0..100).filter(|_| throttle.charge(guess).is_ok()).count(), 5);
        assert_eq!(throttle.check(from(&throttle, "ADA", 1)), Err(Duration::from_secs(30)));
        assert_eq!(
            [("ada", 2), ("bo", 1)].map(|(name, host)| throttle.check(from(&throttle, name, host))),
            [Ok(()); 2]
        );
        tokio::time::advance(Duration::from_secs(30)).await;
        assert_eq!((0..100).filter(|_| throttle.charge(guess).is_ok()).count(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn neither_many_names_nor_many_addresses_get_round_it() {
        let throttle = Throttle::default();
        let passes = |name: &str, host| throttle.charge(from(&throttle, name, host)).is_ok();
        assert_eq!((0..100).filter(|number| passes(&number.to_string(), 1)).count(), 30);
        assert_eq!((2..100).filter(|host| passes("ada", *host)).count(), 50);
        assert!((100..20_000).all(|host| passes(&host.to_string(), host)));
        assert!(throttle.debts.lock().len() < REMEMBERED + ALLOWANCES.len() && !passes("ada", 0));
    }
}
