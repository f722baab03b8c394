//! A seeded mutation fuzzer for tests, which needs no other compiler or build.
//!
//! A target says whether it accepted an input, and those that it did are mutated further. So the search follows a
//! grammar without knowing it. A test makes a fixed number of rounds; `cargo xtask fuzz` sets the variables below.

mod mutate;
#[cfg(test)]
mod targets;

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

/// For how long each target is to go on after its fixed rounds.
pub const SECONDS: &str = "FUZZ_SECONDS";
pub const SEED: &str = "FUZZ_SEED";

const ROUNDS: usize = 3000;
const MOST_KEPT: usize = 256;

pub fn bytes(samples: &[Vec<u8>], target: impl Fn(&[u8]) -> bool) {
    run(samples.to_vec(), |input, other, random| mutate::bytes(input, other, random), |input| target(input));
}

pub fn text(samples: &[&str], target: impl Fn(&str) -> bool) {
    let change = |input: &mut String, other: &String, random: &mut Rng| {
        let mut bytes = std::mem::take(input).into_bytes();
        mutate::bytes(&mut bytes, other.as_bytes(), random);
        *input = String::from_utf8_lossy(&bytes).into_owned();
    };
    run(samples.iter().map(|it| (*it).to_owned()).collect(), change, |input| target(input));
}

pub fn json(samples: &[Value], target: impl Fn(&Value) -> bool) {
    run(samples.to_vec(), mutate::json, target);
}

/// Panics with the input at which `target` does, or if it accepts all inputs or hardly any.
pub fn run<T: Clone + Debug>(mut kept: Vec<T>, change: impl Fn(&mut T, &T, &mut Rng), target: impl Fn(&T) -> bool) {
    let number = |name| std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or_default();
    let (mut random, end) = (Rng::with_seed(number(SEED)), Instant::now() + Duration::from_secs(number(SECONDS)));
    let (samples, mut rounds, mut accepted) = (kept.len(), 0, 0);
    while rounds < ROUNDS || Instant::now() < end {
        // Half the rounds start from a sample, since what is kept drifts toward the trivial.
        let among = if random.bool() { samples } else { kept.len() };
        let mut input = kept[random.usize(..among)].clone();
        for _ in 0..random.usize(1..4) {
            change(&mut input, &kept[random.usize(..kept.len())], &mut random);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| target(&input)));
        assert!(outcome.is_ok(), "round {rounds} failed on {input:?}");
        rounds += 1;
        if outcome.is_ok_and(|is_accepted| is_accepted) {
            accepted += 1;
            if kept.len() == samples + MOST_KEPT {
                kept.swap_remove(random.usize(samples..kept.len()));
            }
            kept.push(input);
        }
    }
    println!("{}: {rounds} inputs, {accepted} accepted", std::thread::current().name().unwrap_or_default());
    assert!(accepted > rounds / 200 && accepted < rounds, "the samples don't lead to the edge of the grammar");
}

#[cfg(test)]
mod tests {
    #[test]
    #[should_panic(expected = "failed on")]
    fn a_slice_within_a_character_is_found() {
        super::text(&["ab=c"], |text| text.contains('=') && text.len() > 2 && !text[..2].is_empty());
    }
}
