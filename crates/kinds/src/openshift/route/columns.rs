//! What `oc get routes` shows.

use serde_json::Value;

use crate::json::Json;
use crate::table::{Column, join};

pub(super) fn all() -> Vec<Column> {
    let port = |route: &Value| match &route["spec"]["port"]["targetPort"] {
        Value::Null => "<all>".into(),
        Value::String(name) => name.clone(),
        number => number.to_string(),
    };
    let termination = |route: &Value| {
        let parts = ["termination", "insecureEdgeTerminationPolicy"].map(|field| route["spec"]["tls"][field].as_str());
        Vec::from_iter(parts.into_iter().flatten()).join("/")
    };
    vec![
        Column::text("Host/Port", host),
        Column::field("Path", "/spec/path", ""),
        Column::text("Services", services),
        Column::text("Port", port),
        Column::text("Termination", termination),
        Column::field("Wildcard", "/spec/wildcardPolicy", ""),
    ]
}

/// For a Route that was refused, the reason.
fn host(route: &Value) -> String {
    let ingress = &route["status"]["ingress"][0];
    let refusal = ingress["conditions"].items().iter().find(|it| it["type"] == "Admitted" && it["status"] == "False");
    let shown = refusal.map(|it| &it["reason"]).or(route["spec"].get("host")).unwrap_or(&ingress["host"]);
    shown.text().into()
}

fn services(route: &Value) -> String {
    let (first, others) = (&route["spec"]["to"], route["spec"]["alternateBackends"].items());
    if others.is_empty() {
        return first["name"].text().into();
    }
    let all = || [first].into_iter().chain(others);
    let total = all().map(|it| it["weight"].int()).sum::<i64>().max(1);
    join(all().map(|it| format!("{}({}%)", it["name"].text(), it["weight"].int() * 100 / total)))
}
