//! Sets of a Job's completion indexes, written as `1,3-5,7`.

use std::ops::RangeInclusive;

/// The intervals, which must ascend and lie below `completions`.
pub fn parse(text: &str, completions: i64) -> Result<Vec<RangeInclusive<i64>>, &'static str> {
    let mut intervals: Vec<RangeInclusive<i64>> = Vec::new();
    for part in text.split(',').filter(|_| !text.is_empty()) {
        let number =
            |text: &str| text.parse::<u32>().map(i64::from).map_err(|_| "must be indexes and intervals, such as 1,3-5");
        let (first, last) = match part.split_once('-') {
            Some((first, last)) => (number(first)?, Some(number(last)?)),
            None => (number(part)?, None),
        };
        if last.is_some_and(|last| last <= first) || intervals.last().is_some_and(|before| *before.end() >= first) {
            return Err("the indexes must be in increasing order");
        }
        if last.unwrap_or(first) >= completions {
            return Err("every index must be less than `completions`");
        }
        intervals.push(first..=last.unwrap_or(first));
    }
    Ok(intervals)
}

pub(super) fn count(intervals: &[RangeInclusive<i64>]) -> i64 {
    intervals.iter().map(|interval| interval.end() - interval.start() + 1).sum()
}

pub(super) fn overlap(a: &[RangeInclusive<i64>], b: &[RangeInclusive<i64>]) -> bool {
    a.iter().any(|one| b.get(b.partition_point(|it| it.end() < one.start())).is_some_and(|it| it.start() <= one.end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_of_indexes() {
        for (text, expected) in [("", 0), ("0", 1), ("1,3-5,9", 5)] {
            assert_eq!(parse(text, 10).map(|set| count(&set)), Ok(expected), "{text}");
        }
        for text in ["10", "3,1", "1-1", "1-3,3", "1-2-3", "-1", "a", "1,"] {
            assert!(parse(text, 10).is_err(), "{text}");
        }
        for (a, b, expected) in [("1,5", "2-4,6", false), ("1,5", "2-6", true), ("", "1", false)] {
            assert_eq!(overlap(&parse(a, 10).unwrap(), &parse(b, 10).unwrap()), expected, "{a} {b}");
        }
    }
}
