//! The measures, their targets, and the table that compares them.

use std::collections::BTreeMap;

use anyhow::Result;

use self::Target::{Figure, LeastRatio, Ratio};

/// One cluster's figures, by the name of the measure.
pub(super) type Figures = BTreeMap<String, f64>;

pub(super) struct Measure {
    pub(super) name: &'static str,
    unit: &'static str,
    target: Option<Target>,
}

/// Starts the names of HAProxy's figures, which are taken on Evenkeel's cluster.
pub(super) const RIVAL: &str = "HAProxy: ";

/// The most that may be found, or the least.
#[derive(Clone, Copy)]
enum Target {
    Ratio(f64),
    Figure(f64),
    LeastRatio(f64),
}

pub(super) const COLD_START: Measure = Measure { name: "Cold start", unit: "s", target: Some(Ratio(0.1)) };
pub(super) const IDLE_MEMORY: Measure = Measure { name: "Idle memory", unit: "MiB", target: Some(Ratio(0.1)) };
pub(super) const IDLE_CPU: Measure = Measure { name: "Idle CPU", unit: "% of a core", target: Some(Ratio(0.1)) };
pub(super) const ONE_POD: Measure = Measure { name: "One pod", unit: "ms", target: Some(Ratio(0.1)) };
pub(super) const PODS_UP: Measure = Measure { name: "100 pods up", unit: "s", target: Some(Ratio(0.2)) };
pub(super) const PODS_DOWN: Measure = Measure { name: "100 pods down", unit: "s", target: Some(Ratio(0.2)) };
pub(super) const PODS_MEMORY: Measure = Measure { name: "Memory at 100 pods", unit: "MiB", target: Some(Ratio(0.1)) };
pub(super) const WHY_SERVICE: Measure = Measure { name: "Why, of a Service", unit: "ms", target: Some(Figure(1000.0)) };
pub(super) const WHY_CLUSTER: Measure = Measure { name: "Why, of 200 pods", unit: "ms", target: Some(Figure(1000.0)) };
pub(super) const CREATES: Measure = Measure { name: "Creates", unit: "a second", target: Some(LeastRatio(5.0)) };
pub(super) const GETS: Measure = Measure { name: "Gets", unit: "a second", target: Some(LeastRatio(4.0)) };
pub(super) const LIST: Measure = Measure { name: "List", unit: "ms", target: Some(Ratio(0.25)) };
pub(super) const OBJECTS_MEMORY: Measure =
    Measure { name: "Memory with 10,000 objects", unit: "MiB", target: Some(Ratio(0.25)) };
pub(super) const LOST: Measure = Measure { name: "Failed in 5 rollouts", unit: "requests", target: Some(Figure(0.0)) };
pub(super) const ROLLOUT: Measure = Measure { name: "Rollout", unit: "s", target: None };
pub(super) const LOST_ASLEEP: Measure =
    Measure { name: "Failed in 5 rollouts with a sleep", unit: "requests", target: Some(Figure(0.0)) };
pub(super) const ROLLOUT_ASLEEP: Measure = Measure { name: "Rollout with a sleep", unit: "s", target: None };
pub(super) const ROUTING: Measure =
    Measure { name: "Routing p99, 10 Services", unit: "ms", target: Some(Figure(50.0)) };
pub(super) const ROUTING_MANY: Measure =
    Measure { name: "Routing p99, 5,000 Services", unit: "ms", target: Some(Figure(50.0)) };
pub(super) const ROUTING_GROWTH: Measure = Measure { name: "Its growth", unit: "times", target: Some(Figure(2.0)) };
pub(super) const UPGRADE: Measure = Measure { name: "Upgrade of three nodes", unit: "s", target: Some(Figure(30.0)) };
pub(super) const CONSOLE_PAGE: Measure = Measure { name: "Console, 200 pods", unit: "ms", target: Some(Figure(200.0)) };
pub(super) const CONSOLE_LIVE: Measure = Measure { name: "The same with its diagnosis", unit: "ms", target: None };
pub(super) const CONSOLE_MEMORY: Measure =
    Measure { name: "Console's idle memory", unit: "MiB", target: Some(Figure(5.0)) };
pub(super) const ROUTER_PLAIN: [Measure; 2] = [PLAIN_RATE, PLAIN_COST];
pub(super) const ROUTER_TLS: [Measure; 2] = [TLS_RATE, TLS_COST];
const PLAIN_RATE: Measure = Measure { name: "Plain requests", unit: "a second", target: Some(LeastRatio(0.8)) };
const PLAIN_COST: Measure = Measure { name: "CPU for a plain request", unit: "µs", target: None };
const TLS_RATE: Measure = Measure { name: "TLS requests", unit: "a second", target: Some(LeastRatio(0.8)) };
const TLS_COST: Measure = Measure { name: "CPU for a TLS request", unit: "µs", target: None };

const ROWS: [Measure; 28] = [
    COLD_START,
    IDLE_MEMORY,
    IDLE_CPU,
    ONE_POD,
    PODS_UP,
    PODS_DOWN,
    PODS_MEMORY,
    WHY_SERVICE,
    WHY_CLUSTER,
    CREATES,
    GETS,
    LIST,
    OBJECTS_MEMORY,
    LOST,
    ROLLOUT,
    LOST_ASLEEP,
    ROLLOUT_ASLEEP,
    ROUTING,
    ROUTING_MANY,
    ROUTING_GROWTH,
    UPGRADE,
    CONSOLE_PAGE,
    CONSOLE_LIVE,
    CONSOLE_MEMORY,
    PLAIN_RATE,
    PLAIN_COST,
    TLS_RATE,
    TLS_COST,
];

/// The figures of every round.
#[derive(Default)]
pub(super) struct Samples(BTreeMap<String, Vec<f64>>);

impl Samples {
    pub(super) fn add(&mut self, json: &str) -> Result<()> {
        for (name, figure) in serde_json::from_str::<Figures>(json)? {
            self.0.entry(name).or_default().push(figure);
        }
        Ok(())
    }

    /// Not a number leaves its cell empty.
    pub(super) fn note(&mut self, measure: &Measure, figure: Option<f64>) {
        self.0.entry(measure.name.into()).or_default().extend(figure);
    }

    pub(super) fn of_rival(&self) -> Self {
        Self(self.0.iter().filter_map(|(name, all)| Some((name.strip_prefix(RIVAL)?.into(), all.clone()))).collect())
    }

    pub(super) fn median(&self, name: &str) -> Option<f64> {
        median(self.0.get(name)?.clone())
    }
}

pub(super) fn median(mut figures: Vec<f64>) -> Option<f64> {
    figures.sort_by(f64::total_cmp);
    Some((figures.get(figures.len().checked_sub(1)? / 2)? + figures.get(figures.len() / 2)?) / 2.0)
}

/// A Markdown table, and the measures that miss their targets.
pub(super) fn render(ours: &Samples, theirs: &Samples, rival: &str) -> (String, Vec<String>) {
    let mut table = format!("| Measure | Evenkeel | {rival} | Ratio | Target |\n|---|--:|--:|--:|---|\n");
    let mut missed = Vec::new();
    for measure in &ROWS {
        let (Some(ours), Some(theirs)) = (ours.median(measure.name), theirs.median(measure.name)) else { continue };
        let ratio = ours / theirs;
        let verdict = measure.target.map_or_else(String::new, |target| {
            let (what, is_met) = match target {
                Ratio(most) => (format!("ratio at most {most}"), ratio <= most),
                Figure(most) => (format!("figure at most {most}"), ours <= most),
                LeastRatio(least) => (format!("ratio at least {least}"), ratio >= least),
            };
            missed.extend((!is_met).then(|| measure.name.to_owned()));
            format!("{what}: {}", if is_met { "met" } else { "missed" })
        });
        let [ours, theirs, ratio] = [ours, theirs, ratio].map(rounded);
        table += &format!("| {}, {} | {ours} | {theirs} | {ratio} | {verdict} |\n", measure.name, measure.unit);
    }
    (table, missed)
}

/// With no more decimals than a run can repeat.
pub(super) fn rounded(figure: f64) -> String {
    if !figure.is_normal() {
        return if figure == 0.0 { "0" } else { "" }.into();
    }
    let decimals = [20.0, 2.0, 0.2].iter().filter(|bound| figure < **bound).count();
    format!("{figure:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(rounds: &[&str]) -> Samples {
        let mut samples = Samples::default();
        rounds.iter().for_each(|round| samples.add(round).unwrap());
        samples
    }

    #[test]
    fn medians() {
        for (figures, expected) in [(vec![], None), (vec![9.0, 1.0, 2.0], Some(2.0)), (vec![4.0, 1.0], Some(2.5))] {
            assert_eq!(median(figures), expected);
        }
    }

    #[test]
    fn a_rate_under_its_share_of_haproxys_is_a_miss() {
        let ours =
            r#"{"Plain requests": 8, "HAProxy: Plain requests": 10, "TLS requests": 7, "HAProxy: TLS requests": 10}"#;
        let ours = samples(&[ours]);
        assert_eq!(render(&ours, &ours.of_rival(), "HAProxy").1, ["TLS requests"]);
    }

    #[test]
    fn a_ratio_over_its_target_is_a_miss() {
        let ours = samples(&[r#"{"Cold start": 0.5, "One pod": 300, "Gets": 9000, "Failed in 5 rollouts": 30}"#]);
        let theirs = samples(&[r#"{"Cold start": 5, "One pod": 1000, "Gets": 2000, "Failed in 5 rollouts": 0}"#]);
        let (table, missed) = render(&ours, &theirs, "Upstream");
        let rows: Vec<&str> = table.lines().skip(2).collect();
        let expected = [
            "| Cold start, s | 0.50 | 5.0 | 0.100 | ratio at most 0.1: met |",
            "| One pod, ms | 300 | 1000 | 0.30 | ratio at most 0.1: missed |",
            "| Gets, a second | 9000 | 2000 | 4.5 | ratio at least 4: met |",
            "| Failed in 5 rollouts, requests | 30 | 0 |  | figure at most 0: missed |",
        ];
        assert_eq!(rows, expected);
        assert_eq!(missed, ["One pod", "Failed in 5 rollouts"]);
    }
}
