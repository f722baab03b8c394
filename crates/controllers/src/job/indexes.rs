//! A set of completion indexes. A Job may have billions, so they are kept as intervals.

use std::collections::BTreeMap;
use std::fmt;

use evenkeel_kinds::batch::indexes::parse;

/// The first and last index of each interval. No two touch.
#[derive(Clone, Debug, Default)]
pub(super) struct Indexes(BTreeMap<i64, i64>);

impl Indexes {
    /// Reads `1,3-5`, without the indexes that a Job of this size doesn't have.
    pub(super) fn read(text: Option<&str>, completions: i64) -> Self {
        let mut set = Self::default();
        for interval in parse(text.unwrap_or_default(), i64::MAX).unwrap_or_default() {
            if *interval.start() < completions {
                set.add(*interval.start(), (completions - 1).min(*interval.end()));
            }
        }
        set
    }

    pub(super) fn insert(&mut self, index: i64) {
        if !self.contains(index) {
            self.add(index, index);
        }
    }

    fn add(&mut self, first: i64, last: i64) {
        let before = self.0.range(..first).next_back().filter(|(_, end)| **end + 1 == first);
        let first = before.map_or(first, |(start, _)| *start);
        let last = self.0.remove(&(last + 1)).unwrap_or(last);
        self.0.insert(first, last);
    }

    pub(super) fn contains(&self, index: i64) -> bool {
        self.end_of(index).is_some()
    }

    /// The end of the interval that holds `index`.
    pub(super) fn end_of(&self, index: i64) -> Option<i64> {
        self.0.range(..=index).next_back().map(|(_, last)| *last).filter(|last| *last >= index)
    }

    pub(super) fn count(&self) -> i64 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub(super) fn count_shared(&self, other: &Self) -> i64 {
        let within = |(&first, &last): (&i64, &i64)| {
            let near = other.0.range(..=last).rev().take_while(|(_, end)| **end >= first);
            near.map(|(&start, &end)| end.min(last) - start.max(first) + 1).sum::<i64>()
        };
        self.0.iter().map(within).sum()
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (first, last)) in self.0.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            match last - first {
                0 => write!(f, "{first}")?,
                1 => write!(f, "{first},{last}")?,
                _ => write!(f, "{first}-{last}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn text_is_joined_and_cut_to_size() {
        for (text, size, expected) in [("0,1,2,4,5", 9, "0-2,4,5"), ("1,3-8", 6, "1,3-5"), ("7", 7, ""), ("", 1, "")] {
            assert_eq!(Indexes::read(Some(text), size).to_string(), expected);
        }
    }

    #[test]
    fn intervals_agree_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let [(a, plain_a), (b, plain_b)] = [(); 2].map(|()| {
                let (mut set, mut plain) = (Indexes::default(), BTreeSet::new());
                for index in (0..20).map(|_| random.i64(0..30)) {
                    set.insert(index);
                    plain.insert(index);
                }
                (Indexes::read(Some(&set.to_string()), 30), plain)
            });
            assert!((0..31).all(|index| a.contains(index) == plain_a.contains(&index)));
            assert_eq!(a.count(), plain_a.len() as i64);
            assert_eq!(a.count_shared(&b), plain_a.intersection(&plain_b).count() as i64);
        }
    }
}
