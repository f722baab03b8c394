//! The row and the functions that describe a kind.

use std::sync::Arc;

use evenkeel_schema::{Mismatch, Shape, conform, shape_of};
use serde_json::Value;

use crate::check::{At, Fault};
use crate::openshift::build;
use crate::{Rules, Subresource, autoscaling, defaults, meta};

/// One resource, in one version of its group.
#[derive(Clone)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub list_kind: String,
    pub plural: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub shape: Shape,
    pub traits: Traits,
    pub subresources: Vec<Subresource>,
    /// The field selectors besides name and namespace, each with JSON pointers: the first that is set has its value.
    pub selectable: Vec<(String, Vec<String>)>,
    pub rules: Arc<dyn Rules>,
    /// Set for a second version of a kind that is stored in another.
    pub conversion: Option<Conversion>,
}

/// How one version of a kind maps to the stored one. The server sets `apiVersion`, and brings the result into
/// canonical form.
#[derive(Clone, Copy)]
pub struct Conversion {
    /// The stored kind's resource, such as `events` or `roles.rbac.authorization.k8s.io`.
    pub collection: &'static str,
    pub to_stored: fn(Value) -> Value,
    pub from_stored: fn(Value) -> Value,
}

/// The ways in which kinds behave differently on the common path.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    pub cluster_scoped: bool,
    /// Creating one asks a question. Nothing is stored.
    pub review: bool,
    /// `metadata.generation` counts the changes to what is asked for.
    pub generations: bool,
    /// Updating an absent one creates it.
    pub create_on_update: bool,
    /// An update must say which resource version it replaces.
    pub update_needs_version: bool,
    /// Deleting one answers with the object, not with a Status.
    pub returns_deleted: bool,
    pub no_delete_collection: bool,
    /// Its dependents stay unless a deletion asks otherwise.
    pub orphans_by_default: bool,
    /// It can only be got and listed. Nothing is stored.
    pub computed: bool,
    /// Its verbs, where they don't follow from the above.
    pub verbs: Option<&'static [&'static str]>,
}

impl Kind {
    /// A namespaced, stored kind. `type_name` is its name in the type table, such as `apps/v1.Deployment`.
    pub(crate) fn new(group: &str, type_name: &str, plural: &str, rules: impl Rules + 'static) -> Self {
        let (package, kind) = type_name.split_once('.').unwrap_or_default();
        Self {
            group: group.into(),
            version: package.rsplit('/').next().unwrap_or_default().into(),
            kind: kind.into(),
            list_kind: format!("{kind}List"),
            plural: plural.into(),
            singular: kind.to_lowercase(),
            short_names: Vec::new(),
            categories: Vec::new(),
            shape: shape_of(type_name).unwrap_or(Shape::Raw),
            traits: Traits::default(),
            subresources: Vec::new(),
            selectable: Vec::new(),
            rules: Arc::new(rules),
            conversion: None,
        }
    }

    pub(crate) fn short(mut self, name: &str) -> Self {
        self.short_names.push(name.into());
        self
    }

    pub(crate) fn category(mut self, category: &str) -> Self {
        self.categories.push(category.into());
        self
    }

    pub(crate) fn traits(self, traits: Traits) -> Self {
        Self { traits, ..self }
    }

    pub(crate) fn verbs(self, verbs: &'static [&'static str]) -> Self {
        Self { traits: Traits { verbs: Some(verbs), ..self.traits }, ..self }
    }

    pub(crate) fn subresources(self, subresources: &[Subresource]) -> Self {
        Self { subresources: subresources.into(), ..self }
    }

    /// Each is a dotted path, or `NAME=PATH|FALLBACK` where the selector's name differs from it.
    pub(crate) fn selectable(mut self, fields: &[&str]) -> Self {
        for field in fields {
            let (name, path) = field.split_once('=').unwrap_or((field, field));
            let pointers = path.split('|').map(|path| format!("/{}", path.replace('.', "/")));
            self.selectable.push((name.into(), pointers.collect()));
        }
        self
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Such as `pods` or `deployments.apps`.
    pub fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.clone() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub fn has(&self, subresource: Subresource) -> bool {
        self.subresources.contains(&subresource)
    }

    /// What `subresource` takes and answers with, if that isn't this kind itself.
    pub fn body_of(&self, subresource: Subresource) -> Option<Kind> {
        match subresource {
            Subresource::Approval => None,
            Subresource::Binding => Some(crate::core::binding()),
            Subresource::EphemeralContainers | Subresource::Resize => None,
            Subresource::Eviction => Some(crate::policy::eviction()),
            Subresource::Attach => Some(crate::core::connect_options(self, "Attach")),
            Subresource::Exec => Some(crate::core::connect_options(self, "Exec")),
            Subresource::PortForward => Some(crate::core::connect_options(self, "PortForward")),
            Subresource::Proxy => Some(crate::core::connect_options(self, "Proxy")),
            Subresource::Duplicate | Subresource::Instantiate if self.group == build::GROUP => {
                Some(build::requests::body(&self.plural))
            }
            Subresource::Duplicate | Subresource::InstantiateBinary | Subresource::Webhooks => None,
            Subresource::Instantiate => Some(crate::openshift::deployment_config::requests::instantiation()),
            Subresource::Layers => Some(crate::openshift::image::layers_kind()),
            Subresource::Rollback => Some(crate::openshift::deployment_config::requests::rollback()),
            Subresource::Scale => Some(autoscaling::scale()),
            Subresource::Token => Some(crate::authentication::token_request()),
            Subresource::Finalize | Subresource::Log | Subresource::Status => None,
        }
    }

    /// Brings a decoded object into canonical form and fills in its defaults. Returns the unknown fields it had.
    pub fn normalize(&self, object: &mut Value) -> Result<Vec<String>, Mismatch> {
        self.normalize_with(object, Nulls::Drop)
    }

    pub fn normalize_with(&self, object: &mut Value, nulls: Nulls) -> Result<Vec<String>, Mismatch> {
        let unknown = conform(object, &self.shape)?;
        self.rules.fill(object, nulls)?;
        defaults::apply(object, &self.shape);
        conform(object, &self.shape)?;
        Ok(unknown)
    }

    /// The warnings for the author of a valid object.
    pub fn advice(&self, object: &Value) -> impl Iterator<Item = String> {
        let found = At::faults_of(object, |object| self.rules.advise(object));
        found.into_iter().map(|it| format!("{}: {}", it.field, it.detail))
    }

    /// Every fault of an object that is about to be stored.
    pub fn validate(&self, object: &Value, old: Option<&Value>, subresource: Option<Subresource>) -> Vec<Fault> {
        At::faults_of(object, |object| {
            meta::validate(&object.get("metadata"), old.map(|old| &old["metadata"]), self);
            match (old, subresource) {
                (Some(old), Some(Subresource::Status)) => return self.rules.validate_status(object, old),
                (Some(old), Some(part @ (Subresource::EphemeralContainers | Subresource::Resize))) => {
                    crate::core::pod::parts::validate(part, object, old);
                }
                (Some(old), _) => self.rules.validate_update(object, old),
                (None, _) => self.rules.validate_create(object),
            }
            self.rules.validate(object);
        })
    }
}

/// What becomes of a null in a custom resource, where the schema neither allows one nor has a default.
#[derive(Clone, Copy, PartialEq)]
pub enum Nulls {
    Drop,
    /// Validation then refuses it.
    Keep,
}
