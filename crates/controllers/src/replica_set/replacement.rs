//! Replace before evict: a pod that an eviction is waiting for gives up its place, but keeps running.

use evenkeel_acknowledge::replacement::{CONDITION, REFUSED, REPLACES, ROUTED, STARTING, UNSCHEDULABLE};
use evenkeel_cluster::conditions::{self, Condition};
use evenkeel_cluster::selector;
use k8s_openapi::api::core::v1::{Pod, PodCondition};

use crate::pods::{self, Availability};

pub(super) fn request(pod: &Pod) -> Option<&PodCondition> {
    conditions::find(&pod.status.as_ref()?.conditions, CONDITION)
}

fn replaces(new: &Pod, old: &Pod) -> bool {
    selector::annotation(&new.metadata, REPLACES) == Some(pods::name(old))
}

/// A set's active pods.
pub(super) struct Roster<'a> {
    /// Those that `spec.replicas` is about.
    pub(super) staying: Vec<&'a Pod>,
    leaving: Vec<&'a Pod>,
    /// Those that a scale-down takes first: they were leaving anyway, and their replacements are available.
    pub(super) spare: Vec<&'a Pod>,
    replicas: usize,
    availability: Availability,
}

impl<'a> Roster<'a> {
    /// A request holds only while the pod's node is cordoned.
    pub(super) fn new(
        pods: &[&'a Pod],
        replicas: usize,
        availability: Availability,
        is_cordoned: &dyn Fn(&str) -> bool,
    ) -> Self {
        let (mut leaving, mut staying): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|pod| request(pod).is_some() && pods::node(pod).is_some_and(is_cordoned));
        // A replacement may be drained while the pod before it still runs. The two then leave from one place.
        let twins = leaving.iter().filter(|new| leaving.iter().any(|old| replaces(new, old))).count();
        let room = if replicas == 0 { 0 } else { replicas + twins };
        let is_replaced = |old: &&Pod| staying.iter().any(|new| replaces(new, old) && availability.holds(new));
        leaving.sort_by_cached_key(is_replaced);
        let (spare, kept): (Vec<_>, Vec<_>) = leaving.drain(room.min(leaving.len())..).partition(is_replaced);
        staying.extend(kept);
        Self { staying, leaving, spare, replicas, availability }
    }

    fn successor(&self, old: &Pod) -> Option<&'a Pod> {
        self.staying.iter().copied().find(|new| replaces(new, old))
    }

    /// `count` copies of `template`, the first of which replace those that are leaving.
    pub(super) fn recruits(&self, template: &Pod, count: usize) -> Vec<Pod> {
        let mut recruits = vec![template.clone(); count];
        for (recruit, old) in recruits.iter_mut().zip(self.leaving.iter().filter(|old| self.successor(old).is_none())) {
            pods::set_annotation(&mut recruit.metadata, REPLACES, pods::name(old));
        }
        recruits
    }

    /// The pods that the status shows. Only one of a pair is among them, so a rollout or an autoscaler sees no surplus.
    pub(super) fn counted(&self) -> Vec<&'a Pod> {
        let (mut counted, mut alone) = (self.staying.clone(), Vec::new());
        for &old in &self.leaving {
            match self.successor(old) {
                Some(new) if self.availability.holds(new) => {}
                Some(new) => counted.iter_mut().filter(|pod| std::ptr::eq(**pod, new)).for_each(|pod| *pod = old),
                None => alone.push(old),
            }
        }
        counted.extend(alone.into_iter().take(self.replicas.saturating_sub(counted.len())));
        counted
    }

    /// Each pod whose condition is out of date, with what it should say. `refusal` is why no pod can be made.
    pub(super) fn news(&self, refusal: Option<&str>) -> Vec<(&'a Pod, Option<PodCondition>)> {
        let lapsed = self.staying.iter().filter(|pod| request(pod).is_some()).map(|&pod| (pod, None));
        let differs = |(pod, new): &(&Pod, PodCondition)| {
            request(pod).is_none_or(|old| (&old.reason, &old.message) != (&new.reason, &new.message))
        };
        let progress = self.leaving.iter().map(|&old| (old, self.progress(old, refusal))).filter(differs);
        // A pod must lose its own leave to go before another is let go on its account.
        lapsed.chain(progress.map(|(pod, condition)| (pod, Some(condition)))).collect()
    }

    fn progress(&self, old: &Pod, refusal: Option<&str>) -> PodCondition {
        let say = |reason: &str, message: String| PodCondition::new(CONDITION, reason == ROUTED, reason, &message);
        let Some(new) = self.successor(old) else {
            let available = self.staying.iter().filter(|pod| self.availability.holds(pod)).count();
            return match refusal {
                _ if available >= self.replicas => say(ROUTED, "the other pods are enough".into()),
                Some(refusal) => say(REFUSED, format!("its replacement can't be created: {refusal}")),
                None => say(STARTING, "the other pods aren't all ready".into()),
            };
        };
        let name = pods::name(new);
        let scheduled = new.status.as_ref().and_then(|status| conditions::find(&status.conditions, "PodScheduled"));
        match scheduled.filter(|condition| condition.status == "False") {
            Some(PodCondition { message, .. }) => {
                let why = message.as_deref().unwrap_or_default();
                say(UNSCHEDULABLE, format!("its replacement {name} has nowhere to go: {why}"))
            }
            None if self.availability.holds(new) => say(ROUTED, format!("{name} has taken its place")),
            None => say(STARTING, format!("its replacement {name} isn't ready yet")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, from};

    /// A ready pod. Words after its name: `asked`, on a `cordoned` node, `for:NAME`, `unready` and `homeless`.
    fn pod(text: &str) -> Pod {
        let has = |word: &str| text.split(' ').any(|it| it == word);
        let mut conditions = vec![json!({"type": "Ready", "status": if has("unready") { "False" } else { "True" }})];
        conditions.extend(has("asked").then(|| json!({"type": CONDITION, "status": "False"})));
        conditions.extend(has("homeless").then(|| json!({"type": "PodScheduled", "status": "False"})));
        let replaces = text.split(' ').find_map(|word| word.strip_prefix("for:")).unwrap_or_default();
        from(json!({
            "metadata": {"name": text.split(' ').next(), "annotations": {REPLACES: replaces}},
            "spec": {"nodeName": if has("cordoned") { "cordoned" } else { "open" }},
            "status": {"conditions": conditions},
        }))
    }

    #[test]
    fn a_pod_leaves_once_its_own_replacement_is_available() {
        const A: &str = "a asked cordoned";
        // Replicas, pods and a refusal; then those that stay, those that count, and the news.
        let cases = [
            (1, &["a cordoned"][..], None, ["a", "a", ""]),
            (1, &[A], None, ["", "a", "a:Starting"]),
            (1, &[A], Some("quota"), ["", "a", "a:FailedCreate"]),
            (1, &[A, "b for:a unready"], None, ["b", "a", "a:Starting"]),
            (1, &[A, "b for:a unready homeless"], None, ["b", "a", "a:Unschedulable"]),
            (2, &[A, "b for:a", "broken unready"], None, ["b broken", "b broken", "a:Routed"]),
            (2, &[A, "b asked cordoned", "c for:a unready", "d for:b"], None, ["c d", "a d", "a:Starting b:Routed"]),
            (1, &[A, "b"], None, ["b", "b", "a:Routed"]),
            (1, &[A, "b for:a asked cordoned"], None, ["", "a", "a:Starting b:Starting"]),
            (1, &["b for:a asked cordoned", A], None, ["", "b", "b:Starting a:Starting"]),
            (1, &[A, "b for:a asked cordoned", "c for:a"], None, ["c", "c", "b:Routed a:Routed"]),
            (1, &[A, "b asked cordoned"], None, ["b", "b", "b: a:Routed"]),
            (0, &[A, "b for:a asked cordoned"], None, ["a b", "a b", "a: b:"]),
            (0, &[A], None, ["a", "a", "a:"]),
            (1, &["a asked", "b for:a"], None, ["a b", "a b", "a:"]),
        ];
        for (replicas, texts, refusal, expected) in cases {
            let pods: Vec<_> = texts.iter().map(|text| pod(text)).collect();
            let availability = Availability { min_ready_seconds: None, now: at(0) };
            let roster = Roster::new(&Vec::from_iter(&pods), replicas, availability, &|node| node == "cordoned");
            let names = |pods: &[&Pod]| Vec::from_iter(pods.iter().map(|pod| pods::name(pod))).join(" ");
            let news = roster.news(refusal).into_iter();
            let news = news
                .map(|(pod, it)| format!("{}:{}", pods::name(pod), it.and_then(|it| it.reason).unwrap_or_default()));
            let found = [names(&roster.staying), names(&roster.counted()), Vec::from_iter(news).join(" ")];
            assert_eq!(found, expected, "{texts:?}");
        }
    }

    #[test]
    fn a_scale_down_takes_a_replaced_pod_and_not_its_replacement() {
        let pods = ["a asked cordoned", "b asked cordoned", "c for:a", "d for:b unready"].map(pod);
        let availability = Availability { min_ready_seconds: None, now: at(0) };
        for (replicas, expected) in [(2, &[][..]), (1, &["a"])] {
            let roster = Roster::new(&Vec::from_iter(&pods), replicas, availability, &|node| node == "cordoned");
            assert_eq!(Vec::from_iter(roster.spare.iter().map(|pod| pods::name(pod))), expected);
            assert_eq!(roster.staying.len(), 2);
        }
    }

    #[test]
    fn a_recruit_names_a_pod_that_has_no_replacement() {
        let pods = ["a asked cordoned", "b asked cordoned", "c for:a"].map(pod);
        let availability = Availability { min_ready_seconds: None, now: at(0) };
        let recruits = Roster::new(&Vec::from_iter(&pods), 3, availability, &|_| true).recruits(&Pod::default(), 2);
        let named: Vec<_> = recruits.iter().map(|pod| selector::annotation(&pod.metadata, REPLACES)).collect();
        assert_eq!(named, [Some("b"), None]);
    }
}
