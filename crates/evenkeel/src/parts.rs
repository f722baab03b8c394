//! Which parts run.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Part {
    Api,
    Controllers,
    Scheduler,
    Node,
    Network,
    Router,
    Registry,
    Catalog,
    Console,
}

/// The parts that only a server runs.
pub(crate) const CONTROL: [Part; 6] =
    [Part::Api, Part::Controllers, Part::Scheduler, Part::Registry, Part::Catalog, Part::Console];

impl fmt::Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub(crate) fn select(only: Option<&[Part]>, without: Option<&[Part]>) -> Result<BTreeSet<Part>> {
    ensure!(only.is_none() || without.is_none(), "--only and --without can't be used together");
    let wanted =
        only.unwrap_or(Part::value_variants()).iter().filter(|part| !without.unwrap_or_default().contains(part));
    let mut parts: BTreeSet<_> = wanted.copied().collect();
    ensure!(parts.contains(&Part::Api), "the api part can't be left out: every other part works through it");
    if !parts.contains(&Part::Network) && parts.remove(&Part::Router) {
        ensure!(only.is_none(), "the router part needs the network part, to reach the pods");
    }
    for guest in [Part::Registry, Part::Catalog, Part::Console] {
        if !parts.contains(&Part::Controllers) && parts.remove(&guest) {
            ensure!(only.is_none(), "the {guest} part needs the controllers part, which issues its certificate");
        }
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::Part::*;
    use super::*;

    #[test]
    fn selections() {
        let check = |only: Option<&[Part]>, without: Option<&[Part]>, expected: &str| {
            let shown = select(only, without).map_or_else(|error| error.to_string(), |parts| format!("{parts:?}"));
            assert!(shown.contains(expected), "{shown}");
        };
        check(None, None, "{Api, Controllers, Scheduler, Node, Network, Router, Registry, Catalog, Console}");
        check(None, Some(&[Network]), "{Api, Controllers, Scheduler, Node, Registry, Catalog, Console}");
        check(Some(&[Node, Api, Api]), None, "{Api, Node}");
        check(None, Some(&[Node, Router, Console]), "{Api, Controllers, Scheduler, Network, Registry, Catalog}");
        check(Some(&[Api, Router]), None, "needs the network part");
        check(Some(&[Api, Registry]), None, "needs the controllers part");
        check(Some(&[Api, Console]), None, "needs the controllers part");
        check(Some(&[Node]), None, "api part can't be left out");
        check(None, Some(&[Api]), "api part can't be left out");
        check(Some(&[Api]), Some(&[Node]), "together");
    }
}
