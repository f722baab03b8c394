//! The application that a load is aimed at. It does nothing to help a rollout.

use serde_json::{Value, json};

use crate::registry;

/// A Deployment whose pods have a readiness probe, take 20 ms to answer, and exit the moment they get SIGTERM.
pub fn deployment(name: &str, replicas: u32) -> Value {
    let probe = json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10});
    let image = format!("{}/app:1", registry::ADDRESS);
    let container = json!({"name": "app", "image": image, "command": ["app", "20"], "readinessProbe": probe});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// The same, but its pods keep their connections open, and take this long to answer.
pub fn keeping_alive(name: &str, replicas: u32, millis: u32) -> Value {
    let mut deployment = deployment(name, replicas);
    let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
    container["image"] = json!(format!("{}/web:1", registry::ADDRESS));
    container["command"] = json!(["web", millis.to_string()]);
    deployment
}

/// Port 80, for the pods with the label `app`.
pub fn service(name: &str, app: &str) -> Value {
    let spec = json!({"selector": {"app": app}, "ports": [{"port": 80, "targetPort": 8080}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}
