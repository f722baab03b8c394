//! Reads the three metrics APIs. Amounts are in thousandths.

use std::collections::HashMap;

use evenkeel_cluster::{Cluster, Error, escaped};
use evenkeel_kinds::selector::Selector;
use evenkeel_schema::Quantity;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::autoscaling::v2::{CrossVersionObjectReference, MetricIdentifier};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use serde_json::{Value, json};

use crate::discovery::{self};

const CUSTOM: &str = "/apis/custom.metrics.k8s.io";

/// Why a metric gives no number of replicas.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{api} can't be read: {source}")]
    Unreadable { api: &'static str, source: Error },
    #[error("the metrics API has no value for it")]
    NoValue,
    #[error("no ready pod has a value for it yet")]
    NoReadyPod,
    #[error("the target's selector matches no pod")]
    NoPod,
    #[error("missing request for {resource} in container {container} of pod {pod}")]
    NoRequest { resource: String, container: String, pod: String },
    #[error("the pods request none of it")]
    ZeroRequests,
    #[error("the kind {0} isn't served")]
    UnknownKind(String),
    #[error("its target has no value that suits its type")]
    NoTarget,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub(super) value: i64,
    /// The start of the time that it is an average of.
    pub(super) since: Timestamp,
}

/// By the name of the pod.
pub(super) type Samples = HashMap<String, Sample>;

pub(super) fn milli(quantity: &str) -> Option<i64> {
    Quantity::parse(quantity).ok().map(Quantity::milli)
}

pub(super) struct Reader<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) namespace: &'a str,
    /// Selects the target's pods.
    pub(super) selector: &'a str,
}

impl Reader<'_> {
    /// Of whole pods, or of one container in each.
    pub(super) async fn resource(&self, resource: &str, container: Option<&str>) -> Result<Samples, Fault> {
        let path = format!(
            "/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods?labelSelector={}",
            self.namespace,
            escaped(self.selector)
        );
        let items = self.items("metrics.k8s.io", &path).await?;
        Ok(items.iter().filter_map(|item| usage(item, resource, container)).collect())
    }

    pub(super) async fn pods(&self, metric: &MetricIdentifier) -> Result<Samples, Fault> {
        let items = self.custom("pods/*", metric, self.selector).await?;
        let sample = |item: &Value| {
            Some((
                item["describedObject"]["name"].as_str()?.into(),
                Sample { value: value(item)?, ..Sample::default() },
            ))
        };
        Ok(items.iter().filter_map(sample).collect())
    }

    pub(super) async fn object(
        &self,
        object: &CrossVersionObjectReference,
        metric: &MetricIdentifier,
    ) -> Result<i64, Fault> {
        let found = discovery::resolve(self.cluster, object.api_version.as_deref().unwrap_or("v1"), &object.kind).await;
        let kind = found.map_err(|source| Fault::Unreadable { api: "discovery", source })?;
        let kind = kind.ok_or_else(|| Fault::UnknownKind(object.kind.clone()))?;
        let subject = match (kind.group(), kind.plural.as_str()) {
            // Only its own namespace, whichever it names.
            ("", "namespaces") => "metrics".into(),
            ("", plural) => format!("{plural}/{}", escaped(&object.name)),
            (group, plural) => format!("{plural}.{group}/{}", escaped(&object.name)),
        };
        self.custom(&subject, metric, "").await?.first().and_then(value).ok_or(Fault::NoValue)
    }

    /// The sum of the series that the metric selects.
    pub(super) async fn external(&self, metric: &MetricIdentifier) -> Result<i64, Fault> {
        let (name, series) = (escaped(&metric.name), series(metric));
        let path = format!(
            "/apis/external.metrics.k8s.io/v1beta1/namespaces/{}/{name}?labelSelector={series}",
            self.namespace
        );
        let items = self.items("external.metrics.k8s.io", &path).await?;
        items.iter().filter_map(value).reduce(i64::saturating_add).ok_or(Fault::NoValue)
    }

    /// Both versions of this API have the fields that are read here.
    async fn custom(&self, subject: &str, metric: &MetricIdentifier, objects: &str) -> Result<Vec<Value>, Fault> {
        let api = "custom.metrics.k8s.io";
        let group: APIGroup =
            discovery::get(self.cluster, CUSTOM).await.map_err(|source| Fault::Unreadable { api, source })?;
        let version = if group.versions.iter().any(|it| it.version == "v1beta2") { "v1beta2" } else { "v1beta1" };
        let query = format!("labelSelector={}&metricLabelSelector={}", escaped(objects), series(metric));
        let path =
            format!("{CUSTOM}/{version}/namespaces/{}/{subject}/{}?{query}", self.namespace, escaped(&metric.name));
        self.items(api, &path).await
    }

    async fn items(&self, api: &'static str, path: &str) -> Result<Vec<Value>, Fault> {
        let list: Value =
            discovery::get(self.cluster, path).await.map_err(|source| Fault::Unreadable { api, source })?;
        list["items"].as_array().filter(|items| !items.is_empty()).cloned().ok_or(Fault::NoValue)
    }
}

fn series(metric: &MetricIdentifier) -> String {
    escaped(&Selector::from_object(&json!(metric.selector.clone().unwrap_or_default())).to_string())
}

fn value(item: &Value) -> Option<i64> {
    milli(item["value"].as_str()?)
}

/// `None` unless every container that is asked about has a value.
fn usage(item: &Value, resource: &str, container: Option<&str>) -> Option<(String, Sample)> {
    let asked = item["containers"].as_array()?.iter().filter(|it| container.is_none_or(|name| it["name"] == name));
    let values: Vec<_> = asked.map(|it| milli(it["usage"][resource].as_str()?)).collect::<Option<_>>()?;
    let end: Timestamp = item["timestamp"].as_str()?.parse().ok()?;
    let window: SignedDuration = item["window"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
    let sample =
        Sample { value: values.into_iter().reduce(i64::saturating_add)?, since: end.checked_sub(window).ok()? };
    Some((item["metadata"]["name"].as_str()?.into(), sample))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, from};

    /// An adapter that has values only at the paths that these APIs define.
    fn adapter() -> Cluster {
        let answer = |request: http::Request<kube::client::Body>| async move {
            let one = |value: &str| json!({"describedObject": {"name": "p"}, "value": value});
            let path = request.uri().to_string().replace("/apis/custom.metrics.k8s.io/v1beta1/namespaces/shop/", "");
            let body = match path.as_str() {
                CUSTOM => json!({"versions": [{"version": "v1beta1"}]}),
                "/api/v1" => json!({"resources": [{"name": "namespaces", "kind": "Namespace"}]}),
                "/apis" => json!({"groups": [{"name": "a.io", "versions": [{"groupVersion": "a.io/v2"}]}]}),
                "/apis/a.io/v2" => json!({"resources": [{"name": "doors", "kind": "Door"}]}),
                "pods/*/hits%3F?labelSelector=app%3Dweb&metricLabelSelector=verb%3DGET" => json!({"items": [one("1")]}),
                "doors.a.io/front/hits%3F?labelSelector=&metricLabelSelector=verb%3DGET" => {
                    json!({"items": [one("2")]})
                }
                "metrics/hits%3F?labelSelector=&metricLabelSelector=verb%3DGET" => json!({"items": [one("3")]}),
                "/apis/external.metrics.k8s.io/v1beta1/namespaces/shop/hits%3F?labelSelector=verb%3DGET" => {
                    json!({"items": [one("4"), one("500m")]})
                }
                _ => json!({"items": []}),
            };
            Ok::<_, std::convert::Infallible>(http::Response::new(kube::client::Body::from(
                body.to_string().into_bytes(),
            )))
        };
        Cluster::new(kube::Client::new(tower::service_fn(answer), "default"))
    }

    #[tokio::test]
    async fn each_sort_of_metric_is_asked_for_at_its_own_path() {
        let reader = Reader { cluster: &adapter(), namespace: "shop", selector: "app=web" };
        let metric = from(json!({"name": "hits?", "selector": {"matchLabels": {"verb": "GET"}}}));
        assert_eq!(reader.pods(&metric).await.unwrap()["p"].value, 1000);
        assert_eq!(reader.external(&metric).await.unwrap(), 4500);
        for (api_version, kind, name, expected) in [
            ("a.io/v1", "Door", "front", Ok(2000)),
            ("v1", "Namespace", "another", Ok(3000)),
            ("a.io/v2", "Door", "back", Err("the metrics API has no value for it")),
            ("b.io/v1", "Door", "front", Err("the kind Door isn't served")),
        ] {
            let object = from(json!({"apiVersion": api_version, "kind": kind, "name": name}));
            let found = reader.object(&object, &metric).await.map_err(|fault| fault.to_string());
            assert_eq!(found, expected.map_err(String::from));
        }
    }

    #[test]
    fn a_pod_uses_the_sum_of_its_containers() {
        let containers =
            json!([{"name": "a", "usage": {"cpu": "1500000n", "memory": "1Ki"}}, {"name": "b", "usage": {"cpu": "1"}}]);
        let item =
            json!({"metadata": {"name": "p"}, "timestamp": at(100), "window": "1m10.5s", "containers": containers});
        for (resource, container, expected) in [
            ("cpu", None, Some(1002)),
            ("memory", Some("a"), Some(1_024_000)),
            ("memory", None, None),
            ("cpu", Some("c"), None),
        ] {
            let found = usage(&item, resource, container).map(|(_, it)| (it.value, it.since.as_millisecond()));
            assert_eq!(found, expected.map(|value| (value, 29_500)), "{resource} {container:?}");
        }
    }
}
