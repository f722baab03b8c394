//! The annotation by which a workload's containers follow image stream tags.

use serde_json::Value;

use crate::json::Json;

pub const ANNOTATION: &str = "image.openshift.io/triggers";

#[derive(Debug, PartialEq)]
pub struct Trigger {
    pub namespace: String,
    /// `STREAM:TAG`.
    pub tag: String,
    /// A JSON pointer to the list of containers.
    list: String,
    container: Container,
}

#[derive(Debug, PartialEq)]
enum Container {
    Named(String),
    At(usize),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("it is not a JSON list")]
    Json,
    #[error("each `from` must be an ImageStreamTag, named STREAM:TAG")]
    From,
    #[error(
        "the fieldPath {0:?} is not a container's image, as in spec.template.spec.containers[?(@.name==\"web\")].image"
    )]
    Path(String),
    #[error("the fieldPath of the trigger for {0} names a container that isn't there")]
    Container(String),
}

/// Those that aren't paused, of a workload in `namespace`.
pub fn parse(annotation: &str, namespace: &str) -> Result<Vec<Trigger>, Malformed> {
    let all: Vec<Value> = serde_json::from_str(annotation).map_err(|_| Malformed::Json)?;
    let trigger = |it: &Value| {
        let (from, path) = (&it["from"], it["fieldPath"].text());
        if from["kind"] != "ImageStreamTag" || super::views::split(from["name"].text()).is_err() {
            return Err(Malformed::From);
        }
        let (list, container) = place(path).ok_or_else(|| Malformed::Path(path.chars().take(100).collect()))?;
        let namespace = from["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or(namespace);
        Ok(Trigger { namespace: namespace.into(), tag: from["name"].text().into(), list, container })
    };
    all.iter().filter(|it| it["paused"] != true && it["paused"] != "true").map(trigger).collect()
}

fn place(path: &str) -> Option<(String, Container)> {
    let (list, chosen) = path.strip_suffix("].image")?.split_once('[')?;
    let name = chosen.strip_prefix("?(@.name==").and_then(|it| it.strip_suffix(')'));
    let container = match name {
        Some(quoted) => Container::Named(quoted.trim_matches(['"', '\'']).into()),
        None => Container::At(chosen.parse().ok()?),
    };
    let is_list =
        list.starts_with("spec.") && (list.ends_with("spec.containers") || list.ends_with("spec.initContainers"));
    is_list.then(|| (format!("/{}", list.replace('.', "/")), container))
}

impl Trigger {
    /// The container that it is about.
    pub fn container<'w>(&self, workload: &'w mut Value) -> Result<&'w mut Value, Malformed> {
        let containers = workload.pointer_mut(&self.list).map(Json::items_mut).unwrap_or_default();
        let found = match &self.container {
            Container::Named(name) => containers.iter_mut().find(|it| it["name"] == **name),
            Container::At(index) => containers.get_mut(*index),
        };
        found.ok_or_else(|| Malformed::Container(self.tag.clone()))
    }
}
