//! The user and group IDs, and the SELinux level, that a namespace's annotations give to its pods.

use std::ops::RangeInclusive;

use serde_json::Value;

use crate::check::At;
use crate::json::Json;

pub const USERS: &str = "openshift.io/sa.scc.uid-range";
pub const GROUPS: &str = "openshift.io/sa.scc.supplemental-groups";
pub const LEVEL: &str = "openshift.io/sa.scc.mcs";
pub const ANNOTATIONS: [&str; 3] = [USERS, GROUPS, LEVEL];

pub(super) const MAX_ID: i64 = i32::MAX as i64;

/// The IDs from one billion to two are cut into this many blocks, each for one namespace.
pub const BLOCKS: i64 = 100_000;
const FIRST_ID: i64 = 1_000_000_000;
const BLOCK_SIZE: i64 = 10_000;

const FORM: &str = "must be FIRST/COUNT or FIRST-LAST, such as 1000650000/10000";

pub type Ids = RangeInclusive<i64>;

/// Reads `FIRST/COUNT` or `FIRST-LAST`, or several of them with commas between.
pub(super) fn parse(text: &str) -> Result<Vec<Ids>, &'static str> {
    let id = |text: &str| text.trim().parse::<i32>().ok().map(i64::from);
    let one = |text: &str| match text.split_once('/') {
        Some((first, count)) => Some(id(first)?..=id(first)? + id(count)? - 1),
        None => text.split_once('-').and_then(|(first, last)| Some(id(first)?..=id(last)?)),
    };
    let is_sound = |ids: &Ids| !ids.is_empty() && *ids.start() >= 0 && *ids.end() <= MAX_ID;
    text.split(',').map(|text| one(text).filter(is_sound).ok_or(FORM)).collect()
}

pub(crate) fn validate(annotations: &At) {
    for key in [USERS, GROUPS] {
        annotations.key(key).check(|text| parse(text).map(drop));
    }
}

/// The values of [`ANNOTATIONS`] for the namespace that has this block.
pub fn annotations(block: i64) -> Value {
    let ids = format!("{}/{BLOCK_SIZE}", FIRST_ID + block * BLOCK_SIZE);
    // A level is a pair of categories. The pairs in order are c1,c0, c2,c0, c2,c1 and so on.
    let high = ((8 * block + 1).isqrt() + 1) / 2;
    let level = format!("s0:c{high},c{}", block - high * (high - 1) / 2);
    ANNOTATIONS.into_iter().zip([ids.clone(), ids, level]).collect()
}

/// The blocks that a namespace's user IDs touch. An administrator may have chosen IDs that span several.
pub fn blocks_of(namespace: &Value) -> impl Iterator<Item = RangeInclusive<i64>> + use<> {
    let block = |id: &i64| (id - FIRST_ID).div_euclid(BLOCK_SIZE);
    let ids = parse(namespace["metadata"]["annotations"][USERS].text()).unwrap_or_default();
    ids.into_iter().map(move |ids| block(ids.start())..=block(ids.end()))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;

    use super::*;

    #[test]
    fn forms() {
        assert_eq!(parse("10/5, 20-21"), Ok(vec![10..=14, 20..=21]));
        for text in ["", "10", "10/0", "5-4", "-1/3", "2147483647/2", "1/1,", "99999999999/1"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn each_block_has_its_own_ids_and_level() {
        assert_eq!(annotations(65)[USERS], "1000650000/10000");
        assert_eq!(
            [0, 1, 2, 3].map(|it| annotations(it)[LEVEL].clone()),
            ["s0:c1,c0", "s0:c2,c0", "s0:c2,c1", "s0:c3,c0"]
        );
        let mut levels = HashSet::new();
        for block in (0..2000).chain([BLOCKS - 1]) {
            let namespace = json!({"metadata": {"annotations": annotations(block)}});
            assert_eq!(Vec::from_iter(blocks_of(&namespace)), [block..=block]);
            assert!(levels.insert(annotations(block)[LEVEL].to_string()));
        }
    }
}
