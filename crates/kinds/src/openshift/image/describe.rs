//! The Image that describes a manifest or an index.

use serde_json::{Value, json};

use super::GROUP;
use crate::json::Json;

/// Of an image's `config`, what clients know. Anything else would only take room.
const SETTINGS: [&str; 10] =
    ["Cmd", "Entrypoint", "Env", "ExposedPorts", "Labels", "OnBuild", "StopSignal", "User", "Volumes", "WorkingDir"];

/// `reference` ends in the digest of `manifest`. An index has no `configuration`, and an artifact's may be anything.
pub fn describe(reference: &str, media_type: &str, manifest: &[u8], configuration: &[u8]) -> Value {
    let parse = |json| serde_json::from_slice::<Value>(json).unwrap_or_default();
    let (manifest, configuration) = (parse(manifest), parse(configuration));
    let digest = reference.rsplit('@').next().unwrap_or_default();
    let layer = |it: &Value| json!({"name": it["digest"], "size": it["size"], "mediaType": it["mediaType"].text()});
    let entry = |it: &Value| {
        let [architecture, os, variant] = ["architecture", "os", "variant"].map(|field| it["platform"][field].text());
        json!({
            "digest": it["digest"], "mediaType": it["mediaType"].text(), "manifestSize": it["size"],
            "architecture": architecture, "os": os, "variant": variant,
        })
    };
    let blobs = manifest["layers"].items().iter().chain([&manifest["config"]]);
    let created = configuration["created"].text().parse().ok().map(evenkeel_schema::time::format);
    let mut metadata = json!({
        "kind": "DockerImage", "apiVersion": format!("{GROUP}/1.0"), "ContainerConfig": {}, "Created": created,
        "Id": manifest["config"]["digest"].as_str().unwrap_or(digest),
        "Size": blobs.fold(0, |sum: i64, blob| sum.saturating_add(blob["size"].int())),
    });
    metadata.set("Architecture", configuration["architecture"].as_str());
    metadata.set("Author", configuration["author"].as_str());
    let settings = SETTINGS.into_iter().filter(|name| has_its_form(name, &configuration["config"][name]));
    let settings: Value = settings.map(|name| (name, configuration["config"][name].clone())).collect();
    metadata.set("Config", (!manifest["config"].is_null()).then_some(settings));
    json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": "Image", "metadata": {"name": digest},
        "dockerImageReference": reference, "dockerImageManifestMediaType": media_type,
        "dockerImageMetadata": metadata, "dockerImageMetadataVersion": "1.0",
        "dockerImageLayers": Value::from_iter(manifest["layers"].items().iter().map(layer)),
        "dockerImageManifests": Value::from_iter(manifest["manifests"].items().iter().map(entry)),
    })
}

/// One that has another would keep `oc` from reading any list that holds the image.
fn has_its_form(name: &str, value: &Value) -> bool {
    match name {
        "StopSignal" | "User" | "WorkingDir" => value.is_string(),
        "Labels" => value.is_object() && value.entries().all(|(_, it)| it.is_string()),
        "ExposedPorts" | "Volumes" => value.is_object() && value.entries().all(|(_, it)| it.is_object()),
        _ => value.is_array() && value.items().iter().all(Value::is_string),
    }
}
