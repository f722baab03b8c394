//! Whether what clients saw of one register can be explained by some order of their calls, each taking effect at one
//! moment between its start and its end. It is Wing and Gong's search, with the states that have been tried remembered.

use std::collections::HashSet;
use std::time::Instant;

/// Each value is written at most once. The register starts at 0.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Read(u64),
    Write(u64),
    Swap {
        from: u64,
        to: u64,
    },
    /// A swap that was refused, since the value was another.
    Refused(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub action: Action,
    pub began: Instant,
    /// `None` if no answer came: it may have taken effect at any later time, or never.
    pub ended: Option<Instant>,
}

impl Action {
    fn on(self, value: u64) -> Option<u64> {
        match self {
            Self::Read(seen) => (seen == value).then_some(value),
            Self::Write(new) => Some(new),
            Self::Swap { from, to } => (from == value).then_some(to),
            Self::Refused(from) => (from != value).then_some(value),
        }
    }
}

/// The error is the call that no order gets past.
pub fn check(history: &[Call]) -> Result<(), Call> {
    let mut calls = history.to_vec();
    calls.sort_by_key(|call| call.began);
    let (answered, open): (Vec<_>, Vec<_>) = calls.into_iter().partition(|call| call.ended.is_some());
    // A state: the first answered call that is still to be placed, the later ones that are, the open ones that are, the value.
    let (mut states, mut tried, mut furthest) = (vec![(0, Vec::new(), Vec::new(), 0)], HashSet::new(), 0);
    while let Some((first, placed, taken, value)) = states.pop() {
        let waiting = || (first..answered.len()).filter(|place| !placed.contains(place));
        let mut horizon = None;
        let next: Vec<_> = waiting()
            .take_while(|place| {
                let is_in_time = horizon.is_none_or(|end| answered[*place].began <= end);
                horizon = horizon.into_iter().chain(answered[*place].ended).min();
                is_in_time
            })
            .collect();
        let Some(horizon) = horizon else { return Ok(()) };
        furthest = furthest.max(first);
        // An open call matters only if the call that follows it needs it to.
        let helps = |after| {
            next.iter()
                .any(|place| answered[*place].action.on(value).is_none() && answered[*place].action.on(after).is_some())
        };
        let mut successors = Vec::new();
        for (place, call) in
            open.iter().enumerate().filter(|(place, call)| call.began <= horizon && !taken.contains(place))
        {
            successors.extend(
                call.action
                    .on(value)
                    .filter(|after| helps(*after))
                    .map(|after| (first, placed.clone(), with(&taken, place), after)),
            );
        }
        for place in next.iter().copied().rev() {
            let Some(after) = answered[place].action.on(value) else { continue };
            let (mut placed, mut first) = (with(&placed, place), first);
            while placed.first() == Some(&first) {
                first = placed.remove(0) + 1;
            }
            successors.push((first, placed, taken.clone(), after));
        }
        states.extend(successors.into_iter().filter(|state| tried.insert(state.clone())));
    }
    Err(answered[furthest])
}

fn with(sorted: &[usize], more: usize) -> Vec<usize> {
    let mut all = [sorted, &[more]].concat();
    all.sort_unstable();
    all
}
