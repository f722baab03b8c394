//! A Deployment's spec as plain numbers.

use k8s_openapi::api::apps::v1::DeploymentSpec;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// Counts of pods are `i64` throughout, so that no sum of the API's `i32`s overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Goal {
    pub(crate) replicas: i64,
    pub(crate) surge: i64,
    pub(crate) unavailable: i64,
    pub(crate) recreate: bool,
}

impl Goal {
    pub(super) fn of(spec: &DeploymentSpec) -> Self {
        let replicas = i64::from(spec.replicas.unwrap_or(1)).max(0);
        let strategy = spec.strategy.as_ref();
        if strategy.is_some_and(|strategy| strategy.type_.as_deref() == Some("Recreate")) {
            return Self::recreating(replicas);
        }
        let rolling = strategy.and_then(|strategy| strategy.rolling_update.as_ref());
        let surge = rolling.and_then(|it| it.max_surge.as_ref());
        Self::rolling(replicas, surge, rolling.and_then(|it| it.max_unavailable.as_ref()))
    }

    pub(crate) fn recreating(replicas: i64) -> Self {
        Self { replicas, surge: 0, unavailable: 0, recreate: true }
    }

    pub(crate) fn rolling(replicas: i64, surge: Option<&IntOrString>, unavailable: Option<&IntOrString>) -> Self {
        let (surge, unavailable) = ((hundredths(surge, replicas) + 99) / 100, hundredths(unavailable, replicas) / 100);
        // Rounding may leave both at zero, and then nothing could move.
        let unavailable = if surge == 0 { unavailable.max(1) } else { unavailable };
        Self { replicas, surge: surge.min(i32::MAX.into()), unavailable: unavailable.min(replicas), recreate: false }
    }

    pub(crate) fn most(self) -> i64 {
        self.replicas + self.surge
    }

    pub(crate) fn least_available(self) -> i64 {
        self.replicas - self.unavailable
    }
}

/// A number or a percentage of `replicas`, in hundredths of a pod.
fn hundredths(amount: Option<&IntOrString>, replicas: i64) -> i64 {
    match amount {
        Some(IntOrString::Int(pods)) => i64::from(*pods) * 100,
        Some(IntOrString::String(text)) => i64::from(text.trim_end_matches('%').parse().unwrap_or(0_i32)) * replicas,
        None => 25 * replicas,
    }
    .max(0)
}
