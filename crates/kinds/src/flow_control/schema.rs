//! FlowSchema.

use serde_json::Value;

use crate::check::{At, names};
use crate::json::Json;
use crate::table::{Column, NONE};
use crate::{Context, Rules};

const VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];
/// Each kind of subject, with the field that describes it.
const SUBJECTS: [(&str, &str); 3] = [("Group", "group"), ("ServiceAccount", "serviceAccount"), ("User", "user")];

pub(super) struct FlowSchema;

impl Rules for FlowSchema {
    fn defaults(&self, schema: &mut Value) {
        if schema["spec"]["matchingPrecedence"].int() == 0 {
            schema["spec"].set("matchingPrecedence", 1000);
        }
    }

    fn prepare(&self, schema: &mut Value, old: Option<&Value>, _: &mut Context) {
        if old.is_none() {
            schema.unset("status");
        }
    }

    fn validate(&self, schema: &At) {
        let spec = schema.get("spec");
        spec.get("matchingPrecedence").within(if schema["metadata"]["name"] == "exempt" { 1 } else { 2 }..=10_000);
        spec.get("distinguisherMethod.type").one_of(&["ByNamespace", "ByUser"]);
        spec.get("priorityLevelConfiguration.name").must(names::subdomain);
        for rule in spec.each("rules") {
            rule.get("subjects").need();
            rule.each("subjects").for_each(|it| subject(&it));
            if rule["resourceRules"].is_blank() && rule["nonResourceRules"].is_blank() {
                rule.required("must have `resourceRules` or `nonResourceRules`");
            }
            rule.each("resourceRules").for_each(|it| resource_rule(&it));
            for other in rule.each("nonResourceRules") {
                verbs(&other);
                let urls = other.get("nonResourceURLs");
                if is_explicit(&urls) {
                    urls.list().for_each(|it| it.check(url));
                }
            }
        }
    }

    fn prepare_status(&self, schema: &mut Value, old: &Value) {
        crate::meta::keep(schema, old);
    }

    fn validate_status(&self, schema: &At, _: &Value) {
        super::validate_conditions(schema);
    }

    fn unowned_by_status(&self) -> &'static [&'static str] {
        &["metadata"]
    }

    fn columns(&self) -> Vec<Column> {
        let dangling = |schema: &Value| {
            let found = schema["status"]["conditions"].items().iter().find(|it| it["type"] == "Dangling");
            found.map_or("?", |condition| condition["status"].text()).into()
        };
        vec![
            Column::field("PriorityLevel", "/spec/priorityLevelConfiguration/name", ""),
            Column::number("MatchingPrecedence", "/spec/matchingPrecedence"),
            Column::field("DistinguisherMethod", "/spec/distinguisherMethod/type", NONE),
            Column::age(),
            Column::text("MissingPL", dangling),
        ]
    }
}

fn subject(subject: &At) {
    subject.get("kind").one_of(&SUBJECTS.map(|(kind, _)| kind));
    let Some((kind, field)) = SUBJECTS.iter().find(|(kind, _)| subject["kind"] == *kind) else { return };
    for (_, other) in SUBJECTS.iter().filter(|(other, _)| other != kind) {
        subject.get(other).absent(format!("may not be given when `kind` is {kind}"));
    }
    let own = subject.get(field);
    if own.need().is_some() && own.get("name").need().is_some() && *kind == "ServiceAccount" {
        own.get("name").check(|name| if name == "*" { Ok(()) } else { names::subdomain(name) });
        own.get("namespace").must(names::label);
    }
}

/// Checks a list that must have items, or else `*` alone. True if it names its items.
fn is_explicit(list: &At) -> bool {
    let has_star = list.texts().any(|item| item == "*");
    if has_star && list.items().len() > 1 {
        list.invalid("'*' must be the only item");
    }
    list.need().is_some() && !has_star
}

fn verbs(rule: &At) {
    let verbs = rule.get("verbs");
    if is_explicit(&verbs) {
        verbs.items().iter().for_each(|verb| verbs.holding(verb).one_of(VERBS));
    }
}

fn resource_rule(rule: &At) {
    verbs(rule);
    is_explicit(&rule.get("apiGroups"));
    is_explicit(&rule.get("resources"));
    let namespaces = rule.get("namespaces");
    if !(namespaces.is_blank() && rule["clusterScope"] == true) && is_explicit(&namespaces) {
        namespaces.list().for_each(|name| name.check(names::label));
    }
}

fn url(path: &str) -> names::Verdict {
    names::require(path.starts_with('/'), "must start with '/'")?;
    names::require(!path.contains(' ') && !path.contains("//"), "must not contain a space or '//'")?;
    names::require(!path.strip_suffix("/*").unwrap_or(path).contains('*'), "may have '*' only as its last segment")
}
