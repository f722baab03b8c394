//! OpenAPI v3: one document for each version of each group, made when it is asked for.

use std::sync::Arc;

use evenkeel_kinds::Kind;
use evenkeel_kinds::json::Json;
use evenkeel_schema::openapi::Components;
use evenkeel_schema::{Object, Shape, shape_of};
use serde_json::{Value, json};

use super::groups::{distinct, group_version_kind};
use crate::KUBERNETES_VERSION;
use crate::catalog::Resource;

const PATCH_TYPES: [&str; 4] = [
    "application/apply-patch+yaml",
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
];

const WRITE_PARAMETERS: &[(&str, &str)] =
    &[("dryRun", "string"), ("fieldManager", "string"), ("fieldValidation", "string")];
const DELETE_PARAMETERS: &[(&str, &str)] =
    &[("dryRun", "string"), ("gracePeriodSeconds", "integer"), ("propagationPolicy", "string")];
const LIST_PARAMETERS: &[(&str, &str)] = &[
    ("allowWatchBookmarks", "boolean"),
    ("continue", "string"),
    ("fieldSelector", "string"),
    ("labelSelector", "string"),
    ("limit", "integer"),
    ("resourceVersion", "string"),
    ("resourceVersionMatch", "string"),
    ("sendInitialEvents", "boolean"),
    ("timeoutSeconds", "integer"),
    ("watch", "boolean"),
];

pub(super) fn index(all: &[Arc<Resource>]) -> Value {
    let entry = |root: String| (root[1..].to_owned(), json!({"serverRelativeURL": format!("/openapi/v3{root}")}));
    json!({"paths": distinct(all.iter().map(|resource| resource.root())).into_iter().map(entry).collect::<Object>()})
}

/// `root` is a group version's path, such as `/apis/apps/v1`.
pub(super) fn document(all: &[Arc<Resource>], root: &str) -> Option<Value> {
    let mut writer = Writer { components: Components::default(), paths: Value::Null };
    all.iter().filter(|resource| resource.root() == root).for_each(|resource| writer.add(resource));
    let mut document = json!({"openapi": "3.0.0", "info": {"title": "Kubernetes", "version": KUBERNETES_VERSION}});
    document.set("paths", Some(writer.paths).filter(|paths| !paths.is_null())?);
    document["components"].set("schemas", writer.components.into_schemas());
    Some(document)
}

struct Writer {
    components: Components,
    paths: Value,
}

impl Writer {
    fn add(&mut self, resource: &Resource) {
        let scope = if resource.traits.cluster_scoped { "" } else { "/namespaces/{namespace}" };
        let collection = format!("{}{scope}/{}", resource.root(), resource.plural);
        for verb in resource.verbs() {
            let whole = ["create", "list", "deletecollection"].contains(verb);
            self.add_operation(
                &if whole { collection.clone() } else { format!("{collection}/{{name}}") },
                verb,
                resource,
            );
        }
        if !scope.is_empty() && resource.verbs().contains(&"list") {
            self.add_operation(&format!("{}/{}", resource.root(), resource.plural), "list", resource);
        }
        for subresource in &resource.subresources {
            let (path, body) =
                (format!("{collection}/{{name}}/{}", subresource.name()), resource.body_of(*subresource));
            subresource
                .verbs()
                .iter()
                .for_each(|verb| self.add_operation(&path, verb, body.as_ref().unwrap_or(resource)));
        }
    }

    fn add_operation(&mut self, path: &str, verb: &str, kind: &Kind) {
        let (method, action, parameters) = match verb {
            "get" => ("get", verb, &[][..]),
            "list" => ("get", verb, LIST_PARAMETERS),
            "create" => ("post", "post", WRITE_PARAMETERS),
            "update" => ("put", "put", WRITE_PARAMETERS),
            "patch" => ("patch", verb, WRITE_PARAMETERS),
            "delete" | "deletecollection" => ("delete", verb, DELETE_PARAMETERS),
            _ => return,
        };
        let object = self.components.schema(&kind.shape);
        self.components.mark_kind(&object, group_version_kind(kind));
        let answer = match method {
            "delete" => self.components.schema(&shape_of("meta/v1.Status").unwrap_or(Shape::Raw)),
            _ if verb == "list" => self.list_of(kind, &object),
            _ => object.clone(),
        };
        let in_path = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let in_path =
            in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let in_query =
            parameters.iter().map(|(name, sort)| json!({"name": name, "in": "query", "schema": {"type": sort}}));
        let mut operation = json!({
            "parameters": in_path.chain(in_query).collect::<Value>(),
            "responses": {"200": {"description": "OK", "content": {"application/json": {"schema": answer}}}},
            "x-kubernetes-action": action,
            "x-kubernetes-group-version-kind": group_version_kind(kind),
        });
        let content: Option<Value> = match method {
            "post" | "put" => Some(json!({"*/*": {"schema": object}})),
            "patch" => Some(PATCH_TYPES.iter().map(|media| (*media, json!({"schema": {"type": "object"}}))).collect()),
            _ => None,
        };
        operation.set("requestBody", content.map(|content| json!({"required": true, "content": content})));
        self.paths[path][method] = operation;
    }

    fn list_of(&mut self, kind: &Kind, object: &Value) -> Value {
        let name = format!("{}List", kind.shape.as_struct().map_or(&kind.kind, |layout| &layout.openapi_name));
        let list = self.components.define(&name, |components| {
            let metadata = components.schema(&shape_of("meta/v1.ListMeta").unwrap_or(Shape::Raw));
            let (text, items) = (json!({"type": "string"}), json!({"type": "array", "items": object}));
            let properties = json!({"apiVersion": text, "kind": text, "metadata": metadata, "items": items});
            json!({"type": "object", "required": ["items"], "properties": properties})
        });
        self.components.mark_kind(
            &list,
            json!({"group": kind.group, "version": kind.version, "kind": format!("{}List", kind.kind)}),
        );
        list
    }
}
