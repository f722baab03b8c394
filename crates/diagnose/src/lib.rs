//! Finds out why something doesn't work, with the caller's own rights, on any cluster.
//!
//! The `rules` are pure functions of a [`Case`](case::Case), which holds the facts that are known so far. A rule that
//! asks for one that isn't there gets "unknown", and the wish is noted. [`diagnose`] then fetches all that was wished
//! for at once, and runs the rules again, until they want nothing more. So only what the path needs is read, and a test
//! can put a list of objects in the cluster's place.

mod case;
mod cause;
mod code;
mod facts;
mod fetch;
pub mod gather;
mod kinds;
mod object;
mod question;
mod render;
mod report;
mod rules;
#[cfg(test)]
mod tests;
mod text;

use evenkeel_cluster::Cluster;

use crate::case::Case;
pub use crate::cause::Cause;
pub use crate::code::{Code, Stage};
use crate::facts::Facts;
use crate::fetch::Fetcher;
pub use crate::kinds::resource_of;
pub use crate::question::{Question, Subject};
pub use crate::render::Style;
pub use crate::report::{Link, Moment, Report, Standing, Unchecked};
pub use crate::text::{count, span};

/// More than the longest path needs.
const MOST_ROUNDS: usize = 16;

/// Why there is no report at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0:?} is neither KIND/NAME nor a URL; try, for example, route/web, deployment/web or http://web.example.com"
    )]
    Subject(String),
    #[error("{kind:?} is not a kind that can be diagnosed{}", text::did_you_mean(.nearest))]
    Kind { kind: String, nearest: Vec<String> },
    #[error("there is no {object}{place}{}", text::did_you_mean(.nearest))]
    NotFound { object: String, place: String, nearest: Vec<String> },
    #[error("cannot look at {object}: {why}")]
    Unreadable { object: String, why: String },
    #[error("cannot test from {pod}: {why}")]
    From { pod: String, why: String },
    #[error("the cluster can't be asked: {0}")]
    Unreachable(String),
}

pub async fn diagnose(cluster: &Cluster, question: &Question) -> Result<Report, Error> {
    let (mut fetcher, mut facts) = (Fetcher::new(cluster), Facts::default());
    let mut rounds = 0;
    loop {
        rounds += 1;
        // A case can't be kept over a wait.
        let wanted = {
            let case = Case::new(&facts, fetcher.now());
            let outcome = rules::answer(&case, question);
            let wanted = case.wanted();
            if wanted.is_empty() || rounds == MOST_ROUNDS {
                if !wanted.is_empty() {
                    case.blind("the rest of the path", "it is too long");
                }
                return outcome.map(|causes| case.into_report(question, causes));
            }
            wanted
        };
        fetcher.fetch(wanted, &mut facts).await?;
    }
}
