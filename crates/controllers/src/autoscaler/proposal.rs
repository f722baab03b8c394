//! How many replicas one metric asks for. The arithmetic is in whole numbers, so no rounding adds a pod.

use evenkeel_cluster::conditions;
use evenkeel_schema::Quantity as Amount;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{MetricTarget, MetricValueStatus};
use k8s_openapi::api::core::v1::{Pod, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::metrics::{Fault, Sample, Samples, milli};
use crate::ownership::is_deleting;
use crate::pods::{self, tally};
use crate::runner::time_left;

/// A ratio this near to 1 changes nothing.
const TOLERANCE_PERCENT: i128 = 10;
/// For so long after its start, a pod's use of CPU may be that of starting.
const WARM_UP_SECONDS: i32 = 300;
/// A pod whose readiness last changed this soon after its start has never been ready.
const FIRST_READINESS_SECONDS: i32 = 30;

pub(super) struct Proposal {
    pub(super) replicas: i32,
    pub(super) current: MetricValueStatus,
}

/// What is being scaled.
pub(super) struct Subject<'a> {
    pub(super) wanted: i32,
    pub(super) existing: i32,
    pub(super) pods: &'a [&'a Pod],
    pub(super) now: Timestamp,
}

/// What a metric is, over what it should be.
#[derive(Clone, Copy)]
struct Ratio(i128, i128);

impl Ratio {
    fn is_tolerable(self) -> bool {
        (self.0 - self.1).abs() * 100 <= self.1 * TOLERANCE_PERCENT
    }

    /// Rounded up.
    fn times(self, count: i128) -> i32 {
        i32::try_from(((self.0 * count + self.1 - 1) / self.1.max(1)).max(0)).unwrap_or(i32::MAX)
    }
}

/// The pods, each with its weight: its request, or 1 where the target is a plain average.
#[derive(Default)]
struct Groups {
    /// With their values.
    measured: Vec<(i128, i128)>,
    missing: Vec<i128>,
    unready: Vec<i128>,
}

fn amount(quantity: Option<&Quantity>) -> Option<i128> {
    milli(&quantity?.0).filter(|&value| value > 0).map(i128::from)
}

fn shown(milli: i128) -> Option<Quantity> {
    Amount::parse(&format!("{milli}m")).ok().map(|amount| Quantity(amount.to_string()))
}

impl Subject<'_> {
    /// For a metric that each pod has. `resource` is its name and container, if it is one that pods request.
    pub(super) fn by_pod(
        &self,
        samples: &Samples,
        target: &MetricTarget,
        resource: Option<(&str, Option<&str>)>,
    ) -> Result<Proposal, Fault> {
        // A pod's value is `value * scale / weight` in the target's unit.
        let (goal, scale, requested) = match (amount(target.average_value.as_ref()), target.average_utilization) {
            (Some(average), _) => (average, 1, None),
            (None, Some(percent @ 1..)) if resource.is_some() => (percent.into(), 100, resource),
            _ => return Err(Fault::NoTarget),
        };
        let weight = |pod: &Pod| requested.map_or(Ok(1), |(name, container)| request(pod, name, container));
        let Groups { mut measured, missing, unready } =
            self.group(samples, resource.is_some_and(|it| it.0 == "cpu"), weight)?;
        let sums = |pods: &[(i128, i128)]| pods.iter().fold((0, 0), |sum, pod| (sum.0 + pod.0, sum.1 + pod.1));
        let level = |pods: &[(i128, i128)]| (sums(pods).1 * scale).checked_div(sums(pods).0).ok_or(Fault::ZeroRequests);
        let first = Ratio(level(&measured)?, goal);
        let current = MetricValueStatus {
            average_utilization: requested.map(|_| i32::try_from(first.0).unwrap_or(i32::MAX)),
            average_value: shown(sums(&measured).1 / measured.len() as i128),
            value: None,
        };
        // The pods that weren't measured are taken to speak against the change.
        let (is_up, known) = (first.0 > goal, measured.len());
        if is_up {
            measured.extend(missing.iter().chain(&unready).map(|&weight| (weight, 0)));
        } else if first.0 < goal {
            measured.extend(missing.iter().map(|&weight| (weight, weight * goal.max(scale) / scale)));
        }
        let ratio = Ratio(level(&measured)?, goal);
        let replicas = ratio.times(measured.len() as i128);
        let is_reversed = (ratio.0 > goal) != is_up || (measured.len() > known && (replicas > self.wanted) != is_up);
        Ok(Proposal { replicas: if ratio.is_tolerable() || is_reversed { self.wanted } else { replicas }, current })
    }

    fn group(
        &self,
        samples: &Samples,
        is_cpu: bool,
        weight: impl Fn(&Pod) -> Result<i128, Fault>,
    ) -> Result<Groups, Fault> {
        let mut groups = Groups::default();
        for pod in self.pods.iter().filter(|pod| !is_deleting(&pod.metadata) && pods::phase(pod) != "Failed") {
            let weight = weight(pod)?;
            match samples.get(pods::name(pod)) {
                _ if pods::phase(pod) == "Pending" => groups.unready.push(weight),
                None => groups.missing.push(weight),
                Some(sample) if is_cpu && !self.is_warm(pod, sample) => groups.unready.push(weight),
                Some(sample) => groups.measured.push((weight, sample.value.into())),
            }
        }
        match groups.measured[..] {
            [] if self.pods.is_empty() => Err(Fault::NoPod),
            [] => Err(Fault::NoReadyPod),
            _ => Ok(groups),
        }
    }

    fn is_warm(&self, pod: &Pod, sample: &Sample) -> bool {
        let facts = pod.status.as_ref().and_then(|status| {
            let ready = conditions::find(&status.conditions, "Ready")?;
            Some((status.start_time.as_ref()?.0, ready.status != "False", ready.last_transition_time.as_ref()?.0))
        });
        facts.is_some_and(|(start, is_ready, changed)| match time_left(start, WARM_UP_SECONDS, self.now) {
            Some(_) => is_ready && sample.since >= changed,
            None => is_ready || time_left(start, FIRST_READINESS_SECONDS, changed).is_none(),
        })
    }

    /// For a metric that is one number, such as the length of a queue.
    pub(super) fn by_total(&self, total: i64, target: &MetricTarget) -> Result<Proposal, Fault> {
        let (total, mut current) = (i128::from(total), MetricValueStatus::default());
        let (is_tolerable, replicas) = if let Some(goal) = amount(target.average_value.as_ref()) {
            let existing = i128::from(self.existing.max(1));
            current.average_value = shown((total + existing - 1) / existing);
            (Ratio(total, goal * existing).is_tolerable(), Ratio(total, goal).times(1))
        } else {
            let ratio = Ratio(total, amount(target.value.as_ref()).ok_or(Fault::NoTarget)?);
            if self.pods.is_empty() && !ratio.is_tolerable() {
                return Err(Fault::NoPod);
            }
            current.value = shown(total);
            let ready = tally(self.pods, |pod| pods::phase(pod) == "Running" && conditions::pod_is_ready(pod));
            (ratio.is_tolerable(), ratio.times(ready.into()))
        };
        Ok(Proposal { replicas: if is_tolerable { self.wanted } else { replicas }, current })
    }
}

/// That of one container, or else the pod's own, or else the sum of its containers and sidecars.
fn request(pod: &Pod, resource: &str, container: Option<&str>) -> Result<i128, Fault> {
    let of =
        |it: &Option<ResourceRequirements>| milli(&it.as_ref()?.requests.as_ref()?.get(resource)?.0).map(i128::from);
    let Some(spec) = &pod.spec else { return Ok(0) };
    if let Some(own) = of(&spec.resources).filter(|_| container.is_none()) {
        return Ok(own);
    }
    let sidecars = spec.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
    let asked = spec.containers.iter().chain(sidecars).filter(|it| container.is_none_or(|name| name == it.name));
    let lack = |name: &str| Fault::NoRequest {
        resource: resource.into(),
        container: name.into(),
        pod: pods::name(pod).into(),
    };
    asked.map(|it| of(&it.resources).ok_or_else(|| lack(&it.name))).sum()
}
