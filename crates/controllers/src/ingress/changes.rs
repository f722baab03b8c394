//! From the Routes that an Ingress has to those that it wants. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_cluster::Key;
use evenkeel_cluster::routes::{Route, Spec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::plan::{Place, place};

#[derive(Default)]
pub(super) struct Changes<'r> {
    pub(super) replaced: Vec<(Key, Value)>,
    pub(super) created: Vec<Value>,
    kept: Vec<&'r Route>,
    surplus: Vec<&'r Route>,
}

impl<'r> Changes<'r> {
    pub(super) fn between(owned: &'r [Arc<Route>], mut wanted: BTreeMap<Place, Value>) -> Self {
        let mut changes = Self::default();
        for old in owned {
            match wanted.remove(&place(old)) {
                Some(new) => {
                    changes.replaced.extend(replacement(old, new).map(|new| (Key::of(&old.metadata), new)));
                    changes.kept.push(old);
                }
                None => changes.surplus.push(old),
            }
        }
        Self { created: wanted.into_values().collect(), ..changes }
    }

    /// None until each new Route has been judged, so that no request finds neither and no other namespace gets the
    /// host in between.
    pub(super) fn deleted(&self, has_created: bool) -> &[&'r Route] {
        if has_created || self.kept.iter().any(|route| route.verdict().is_none()) { &[] } else { &self.surplus }
    }

    pub(super) fn refusals(&self) -> impl Iterator<Item = String> {
        self.kept.iter().filter_map(|route| {
            let refusal = route.verdict().filter(|it| it.status == "False")?;
            Some(format!("{} is not admitted: {}", route.spec.host, refusal.message))
        })
    }

    /// Of the routers that serve the Ingress, counting the Routes that are yet to go.
    pub(super) fn hostnames(&self) -> BTreeSet<&'r str> {
        let admitted = self.kept.iter().chain(&self.surplus).filter(|route| route.admitted_host().is_some());
        admitted.flat_map(|route| &route.status.ingress).map(|it| it.router_canonical_hostname.as_str()).collect()
    }
}

fn replacement(old: &Route, mut new: Value) -> Option<Value> {
    let mut metadata = json!(old.metadata);
    let mut is_same = Spec::deserialize(&new["spec"]).is_ok_and(|spec| spec == old.spec);
    for field in ["labels", "annotations"] {
        is_same &= metadata[field] == new["metadata"][field];
        metadata[field] = new["metadata"][field].take();
    }
    new["metadata"] = metadata;
    (!is_same).then_some(new)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn an_old_route_stays_until_its_successor_has_been_judged() {
        let route = |path: &str| json!({"metadata": {}, "spec": {"host": "x.org", "path": path}});
        let stored = |(path, verdict): &(&str, Option<&str>)| {
            let (mut route, conditions) = (route(path), verdict.map(|it| json!({"type": "Admitted", "status": it})));
            route["status"] = json!({"ingress": [{"host": "x.org", "conditions": Vec::from_iter(conditions)}]});
            Arc::new(from(route))
        };
        let old = ("/old", Some("True"));
        for (owned, has_created, expected) in [
            (&[old][..], true, (1, 0)),
            (&[old], false, (1, 1)),
            (&[old, ("/new", None)], false, (0, 0)),
            (&[old, ("/new", Some("True"))], false, (0, 1)),
            (&[old, ("/new", Some("False"))], false, (0, 1)),
        ] {
            let routes = Vec::from_iter(owned.iter().map(stored));
            let changes = Changes::between(&routes, [(("x.org".into(), "/new".into(), false), route("/new"))].into());
            assert_eq!((changes.created.len(), changes.deleted(has_created).len()), expected, "{owned:?}");
            assert!(changes.replaced.is_empty());
        }
    }
}
