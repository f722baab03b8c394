//! Reads pods from files, with the API's own defaults and checks.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use evenkeel_cluster::Key;
use evenkeel_kinds::core::pod::mirror;
use evenkeel_kinds::json::Json;
use evenkeel_schema::codec::{Document, TextError, read_yaml};
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use serde_json::{Value, json};

use crate::context::Context;
use crate::layout::names_in;

const MAX_BYTES: u64 = 3 << 20;

#[derive(Debug, thiserror::Error)]
enum ManifestError {
    #[error(transparent)]
    File(#[from] std::io::Error),
    #[error(transparent)]
    Text(#[from] TextError),
    #[error("it is larger than {MAX_BYTES} bytes")]
    TooLarge,
    #[error("it is not a v1 Pod with a name")]
    NotAPod,
    #[error(transparent)]
    Shape(#[from] evenkeel_schema::Mismatch),
    #[error(transparent)]
    Types(#[from] serde_json::Error),
    #[error("{field}: {detail}")]
    Invalid { field: String, detail: String },
    #[error("a static pod may not refer to objects of the API, as {0} does")]
    Reference(String),
    #[error("{0} holds a pod of the same name")]
    Repeated(String),
}

/// Each file's pod, by the file's name.
#[derive(Default)]
pub(super) struct Manifests(BTreeMap<String, Arc<Pod>>);

impl Manifests {
    pub(super) fn pods(&self) -> impl Iterator<Item = (Key, &Arc<Pod>)> {
        self.0.values().map(|pod| (Key::of(&pod.metadata), pod))
    }

    /// A file that has turned bad keeps its last good pod.
    pub(super) fn read(&mut self, context: &Context, folder: &Path) {
        let (mut before, mut names, node) = (std::mem::take(&mut self.0), names_in(folder), &context.config.name);
        names.retain(|name| !name.starts_with('.') && !name.ends_with('~') && folder.join(name).is_file());
        names.sort();
        for name in names {
            let file = folder.join(&name);
            let complain = |error: ManifestError| warn(context, &file, format_args!("is not usable: {error}"));
            let pod = load(&file).and_then(|document| {
                // As in the API, this is no reason to refuse it.
                if let Some(repetition) = document.repetition() {
                    warn(context, &file, format_args!("is read only in part: {repetition}, whose last value counts"));
                }
                to_pod(document.value, node)
            });
            let pod = pod.map(Arc::new).map_err(complain);
            let Some(pod) = pod.ok().or_else(|| before.remove(&name)) else { continue };
            match self.0.iter().find(|(_, other)| Key::of(&other.metadata) == Key::of(&pod.metadata)) {
                Some((first, _)) => complain(ManifestError::Repeated(first.clone())),
                None => _ = self.0.insert(name, pod),
            }
        }
    }
}

fn warn(context: &Context, file: &Path, what: Arguments) {
    let (message, name) = (format!("The static pod in {} {what}", file.display()), Some(context.config.name.clone()));
    tracing::warn!("{message}");
    let node = ObjectReference { kind: Some("Node".into()), name: name.clone(), uid: name, ..Default::default() };
    context.events.warning(node, "InvalidStaticPod", message);
}

fn load(file: &Path) -> Result<Document, ManifestError> {
    let mut text = Vec::new();
    std::fs::File::open(file)?.take(MAX_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > MAX_BYTES { Err(ManifestError::TooLarge) } else { Ok(read_yaml(&text)?) }
}

fn to_pod(mut pod: Value, node: &str) -> Result<Pod, ManifestError> {
    let name = pod["metadata"]["name"].as_str().filter(|_| pod["apiVersion"] == "v1" && pod["kind"] == "Pod");
    let name = format!("{}-{node}", name.ok_or(ManifestError::NotAPod)?);
    // Of what the file says, so that neither a comment nor a later release's defaults restart the pod.
    let uid = format!("{:032x}", hash(format!("{node}{pod}").as_bytes()));
    let kind =
        evenkeel_kinds::core::kinds().into_iter().find(|kind| kind.kind == "Pod").ok_or(ManifestError::NotAPod)?;
    if let Some(field) = kind.normalize(&mut pod)?.into_iter().next() {
        return Err(ManifestError::Invalid { field, detail: "there is no such field".into() });
    }
    let given = pod["metadata"].take();
    let namespace = given["namespace"].as_str().unwrap_or("default");
    pod["metadata"] = json!({"name": name, "namespace": namespace, "uid": uid, "labels": given["labels"], "annotations": given["annotations"]});
    pod["metadata"]["annotations"].set("kubernetes.io/config.source", json!("file"));
    pod["metadata"]["annotations"].set("kubernetes.io/config.hash", json!(uid));
    pod["spec"].set("nodeName", json!(node));
    // Its mirror must not be evicted: that would stop nothing.
    pod["spec"]["tolerations"].push(json!({"operator": "Exists", "effect": "NoExecute"}));
    if let Some(fault) = kind.validate(&pod, None, None).into_iter().next() {
        return Err(ManifestError::Invalid { field: fault.field, detail: fault.detail });
    }
    if let Some(field) = mirror::reference(&pod) {
        return Err(ManifestError::Reference(field.into()));
    }
    Ok(Pod { status: None, ..serde_json::from_value(pod)? })
}

/// 128-bit FNV-1a, which stays the same from release to release.
fn hash(bytes: &[u8]) -> u128 {
    const PRIME: u128 = 1 << 88 | 0x13b;
    bytes
        .iter()
        .fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, |hash, byte| (hash ^ u128::from(*byte)).wrapping_mul(PRIME))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::PodExt;

    fn parse(text: &[u8], node: &str) -> Result<Pod, ManifestError> {
        to_pod(read_yaml(text)?.value, node)
    }

    fn read(spec: &str) -> Result<Pod, String> {
        let text = format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: web}}\nspec:\n  containers: [{{name: a, image: app}}]\n  {spec}"
        );
        parse(text.as_bytes(), "node1").map_err(|error| error.to_string())
    }

    #[test]
    fn a_pod_gets_defaults_and_a_uid_that_follows_its_content() {
        let pod = read("").unwrap();
        assert_eq!(
            (pod.namespace(), pod.name(), pod.spec().restart_policy.as_deref()),
            ("default", "web-node1", Some("Always"))
        );
        assert!(crate::statics::is_static(pod.uid()));
        assert_eq!(read("# a comment").unwrap().uid(), pod.uid());
        assert_ne!(read("hostPID: true").unwrap().uid(), pod.uid());
    }

    #[test]
    fn a_file_as_people_save_it_is_the_same_pod() {
        let clean = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers: [{name: a, image: app}]\n";
        let saved = format!("\u{feff}---\n# a note\n---\n\n{clean}\n---\n").replace('\n', "\r\n");
        assert_eq!(parse(saved.as_bytes(), "node1").unwrap(), parse(clean.as_bytes(), "node1").unwrap());
    }

    #[test]
    fn a_bad_manifest_is_refused_with_its_fault() {
        for (spec, expected) in [
            ("{", "malformed YAML"),
            ("\n---\nkind: Pod", "a second YAML document begins at line 7"),
            ("hostPid: true", "spec.hostPid: there is no such field"),
            ("restartPolicy: Sometimes", "spec.restartPolicy"),
            ("volumes: [{name: v, configMap: {name: c}}]", "as configMap does"),
            ("serviceAccountName: admin", "as serviceAccountName does"),
        ] {
            assert!(read(spec).unwrap_err().contains(expected), "{:?}", read(spec));
        }
    }
}
