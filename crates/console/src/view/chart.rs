//! Resource use, now and in the last minutes.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_schema::Quantity;
use maud::{Markup, html};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::visit::Visit;

const MOST_SERIES: usize = 512;
const MOST_SAMPLES: usize = 60;
const EVERY: Duration = Duration::from_secs(4);
/// After a longer pause, a line would join what doesn't belong together.
const FORGOTTEN: Duration = Duration::from_secs(60);
const WIDTH: f64 = 120.0;
const HEIGHT: f64 = 30.0;

/// Cores, then bytes.
pub(crate) type Use = [f64; 2];

/// What visitors have been shown. Nothing is measured while nobody looks.
#[derive(Default)]
pub(crate) struct History(Mutex<HashMap<String, (Instant, VecDeque<Use>)>>);

impl History {
    fn note(&self, name: &str, sample: Use) -> Vec<Use> {
        let mut all = self.0.lock();
        all.retain(|_, (last, _)| last.elapsed() < FORGOTTEN);
        if all.len() >= MOST_SERIES && !all.contains_key(name) {
            return vec![sample];
        }
        let (last, samples) = all.entry(name.into()).or_insert_with(|| (Instant::now(), [sample].into()));
        if last.elapsed() >= EVERY {
            *last = Instant::now();
            samples.push_back(sample);
            samples.drain(..samples.len().saturating_sub(MOST_SAMPLES));
        }
        samples.iter().copied().collect()
    }
}

/// Of objects with `cpu` and `memory`.
pub(crate) fn total<'v>(all: impl IntoIterator<Item = &'v Value>) -> Use {
    let amount = |it: &Value| Quantity::parse(it.text()).map_or(0.0, Quantity::approximate);
    all.into_iter().fold([0.0; 2], |[cpu, memory], it| [cpu + amount(&it["cpu"]), memory + amount(&it["memory"])])
}

pub(crate) fn words([cpu, memory]: Use) -> [String; 2] {
    let mebibytes = memory / f64::from(1 << 20);
    let cpu = if cpu < 1.0 { format!("{:.0} m", cpu * 1000.0) } else { format!("{:.1} cores", cpu) };
    let memory = match mebibytes {
        ..10.0 => format!("{mebibytes:.1} MiB"),
        ..1024.0 => format!("{mebibytes:.0} MiB"),
        _ => format!("{:.1} GiB", mebibytes / 1024.0),
    };
    [cpu, memory]
}

/// A chart for the processor and one for memory. The visitor must have read `now` with their own rights.
pub(crate) fn pair(visit: &Visit, name: &str, now: Use, capacity: Option<Use>) -> Markup {
    let samples = visit.shared.history.note(name, now);
    html! {
        @for (index, label) in ["CPU", "Memory"].into_iter().enumerate() {
            @let series = Vec::from_iter(samples.iter().map(|it| it[index]));
            @let top = capacity.map_or_else(|| 1.25 * series.iter().copied().fold(0.0, f64::max), |it| it[index]);
            figure.chart {
                figcaption {
                    span.faint { (label) } " " b { (words(now)[index]) }
                    @if let Some(capacity) = capacity { " " span.faint { "of " (words(capacity)[index]) } }
                }
                (line(&series, top))
            }
        }
    }
}

fn line(series: &[f64], top: f64) -> Markup {
    let series = if let [only] = series { &[*only; 2] } else { series };
    let point = |(index, value): (usize, &f64)| {
        let height = (value / top.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0) * (HEIGHT - 2.0);
        format!("{:.1},{:.1} ", WIDTH * index as f64 / (series.len() - 1) as f64, HEIGHT - 1.0 - height)
    };
    let points = String::from_iter(series.iter().enumerate().map(point));
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" {
            polygon points={ "0," (HEIGHT) " " (points) (WIDTH) "," (HEIGHT) } {}
            polyline points=(points) {}
        }
    }
}
