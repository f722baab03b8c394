//! The paths of one resource, and what can be done at each.

use evenkeel_kinds::Kind;
use evenkeel_kinds::json::Json;
use evenkeel_schema::openapi::{Components, v2};
use evenkeel_schema::{Object, Shape, shape_of};
use serde_json::{Value, json};

use crate::catalog::Resource;

const STRATEGIC: &str = "application/strategic-merge-patch+json";
const PATCH_TYPES: [&str; 4] =
    ["application/apply-patch+yaml", "application/json-patch+json", "application/merge-patch+json", STRATEGIC];
const ANSWER_TYPES: [&str; 2] = ["application/json", "application/yaml"];

type Parameters = &'static [(&'static str, &'static str)];

const WRITE_PARAMETERS: Parameters = &[("dryRun", "string"), ("fieldManager", "string"), ("fieldValidation", "string")];
const PATCH_PARAMETERS: Parameters =
    &[("dryRun", "string"), ("fieldManager", "string"), ("fieldValidation", "string"), ("force", "boolean")];
const DELETE_PARAMETERS: Parameters =
    &[("dryRun", "string"), ("gracePeriodSeconds", "integer"), ("propagationPolicy", "string")];
const LIST_PARAMETERS: Parameters = &[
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    V2,
    V3,
}

/// The schemas that they refer to are added to `components`.
pub(super) fn paths(components: &mut Components, resource: &Resource, version: Version) -> Object {
    let mut writer = Writer { components, resource, version, paths: Object::new() };
    let (scope, word) =
        if resource.traits.cluster_scoped { ("", "") } else { ("/namespaces/{namespace}", "Namespaced") };
    let (collection, noun) =
        (format!("{}{scope}/{}", resource.root(), resource.plural), format!("{word}{}", resource.kind));
    for verb in resource.verbs() {
        match *verb {
            "create" | "list" => writer.add(&collection, verb, resource, &noun),
            "deletecollection" => writer.add(&collection, verb, resource, &format!("Collection{noun}")),
            _ => writer.add(&format!("{collection}/{{name}}"), verb, resource, &noun),
        }
    }
    if !scope.is_empty() && resource.verbs().contains(&"list") {
        let path = format!("{}/{}", resource.root(), resource.plural);
        writer.add(&path, "list", resource, &format!("{}ForAllNamespaces", resource.kind));
    }
    for subresource in &resource.subresources {
        let (path, body) = (format!("{collection}/{{name}}/{}", subresource.name()), resource.body_of(*subresource));
        let noun = format!("{noun}{}", capitalized(subresource.name()));
        subresource.verbs().iter().for_each(|verb| writer.add(&path, verb, body.as_ref().unwrap_or(resource), &noun));
    }
    writer.paths
}

struct Writer<'w> {
    components: &'w mut Components,
    resource: &'w Resource,
    version: Version,
    paths: Object,
}

impl Writer<'_> {
    /// `noun` ends the operation's ID, from which generated clients take their methods' names.
    fn add(&mut self, path: &str, verb: &str, kind: &Kind, noun: &str) {
        let (method, action, deed, parameters) = match verb {
            "get" => ("get", verb, "read", &[][..]),
            "list" => ("get", verb, verb, LIST_PARAMETERS),
            "create" => ("post", "post", verb, WRITE_PARAMETERS),
            "update" => ("put", "put", "replace", WRITE_PARAMETERS),
            "patch" => ("patch", verb, verb, PATCH_PARAMETERS),
            "delete" | "deletecollection" => ("delete", verb, "delete", DELETE_PARAMETERS),
            _ => return,
        };
        let object = self.object(kind);
        let answer = match verb {
            "delete" if kind.traits.returns_deleted => object.clone(),
            "delete" | "deletecollection" => self.components.schema(&shape_of("meta/v1.Status").unwrap_or(Shape::Raw)),
            "list" => self.list(kind, &object),
            _ => object.clone(),
        };
        let group = self.resource.group.trim_end_matches(".k8s.io");
        let group: String = if group.is_empty() { "core" } else { group }.split(['.', '-']).map(capitalized).collect();
        let mut operation = json!({
            "operationId": format!("{deed}{group}{}{noun}", capitalized(&self.resource.version)),
            "x-kubernetes-action": action,
            "x-kubernetes-group-version-kind": group_version_kind(kind, &kind.kind),
        });
        let in_path = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let in_path = in_path.map(|name| self.typed(json!({"name": name, "in": "path", "required": true}), "string"));
        let in_query = parameters.iter().map(|(name, sort)| self.typed(json!({"name": name, "in": "query"}), sort));
        operation["parameters"] = in_path.chain(in_query).collect();
        let patch_types = PATCH_TYPES.into_iter().filter(|it| *it != STRATEGIC || self.resource.custom.is_none());
        match method {
            "post" | "put" => self.set_body(&mut operation, &["*/*"], object),
            "patch" => self.set_body(&mut operation, &patch_types.collect::<Vec<_>>(), json!({"type": "object"})),
            _ => {}
        }
        self.set_answer(&mut operation, answer);
        self.paths.entry(path).or_insert(Value::Null)[method] = operation;
    }

    fn typed(&self, mut parameter: Value, sort: &str) -> Value {
        match self.version {
            Version::V2 => parameter.set("type", sort),
            Version::V3 => parameter.set("schema", json!({"type": sort})),
        }
        parameter
    }

    fn set_body(&self, operation: &mut Value, types: &[&str], mut schema: Value) {
        if self.version == Version::V3 {
            return operation.set("requestBody", json!({"required": true, "content": content(types, &schema)}));
        }
        v2::reduce(&mut schema);
        operation.set("consumes", types);
        operation["parameters"].push(json!({"name": "body", "in": "body", "required": true, "schema": schema}));
    }

    fn set_answer(&self, operation: &mut Value, mut schema: Value) {
        let mut answer = json!({"description": "OK"});
        if self.version == Version::V3 {
            answer.set("content", content(&ANSWER_TYPES, &schema));
        } else {
            v2::reduce(&mut schema);
            answer.set("schema", schema);
            operation.set("produces", &ANSWER_TYPES[..]);
        }
        operation["responses"].set("200", answer);
    }

    fn object(&mut self, kind: &Kind) -> Value {
        let object = match self.is_custom(kind) {
            true => {
                let name = self.schema_name(kind, &kind.kind);
                self.components.define(&name, |it| it.complete(kind.rules.openapi().unwrap_or_default()))
            }
            false => self.components.schema(&kind.shape),
        };
        self.components.mark_kind(&object, group_version_kind(kind, &kind.kind));
        object
    }

    fn list(&mut self, kind: &Kind, object: &Value) -> Value {
        let list_kind = &kind.list_kind;
        let list = self.components.define(&self.schema_name(kind, list_kind), |components| {
            let mut list = json!({
                "description": format!("A list of {}.", kind.plural), "type": "object", "required": ["items"],
                "properties": {"items": {"type": "array", "items": object}},
            });
            components.add_object_fields(&mut list, "ListMeta");
            list
        });
        self.components.mark_kind(&list, group_version_kind(kind, list_kind));
        list
    }

    /// A custom resource's `scale` is not.
    fn is_custom(&self, kind: &Kind) -> bool {
        !self.resource.is_typed() && kind.group == self.resource.group
    }

    /// Of the type `name` in the package of `kind`.
    fn schema_name(&self, kind: &Kind, name: &str) -> String {
        let layout = kind.shape.as_struct().filter(|_| !self.is_custom(kind));
        match layout.and_then(|layout| layout.openapi_name.rsplit_once('.')) {
            Some((package, _)) => format!("{package}.{name}"),
            None => kind.group.rsplit('.').chain([kind.version.as_str(), name]).collect::<Vec<_>>().join("."),
        }
    }
}

fn content(types: &[&str], schema: &Value) -> Value {
    types.iter().map(|media| (*media, json!({"schema": schema}))).collect()
}

fn group_version_kind(kind: &Kind, name: &str) -> Value {
    json!({"group": kind.group, "version": kind.version, "kind": name})
}

fn capitalized(word: &str) -> String {
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
}
