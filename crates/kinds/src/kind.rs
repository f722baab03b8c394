//! The row and the functions that describe a kind.

use std::sync::Arc;

use evenkeel_schema::{Mismatch, Shape, conform, shape_of};
use jiff::Timestamp;
use serde_json::Value;

use crate::check::{At, Fault, names};
use crate::custom::ScalePaths;
use crate::json::Json;
use crate::openshift::build;
use crate::table::Column;
use crate::{autoscaling, defaults, meta};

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subresource {
    Approval,
    Attach,
    Binding,
    /// A Build's `clone`.
    Duplicate,
    EphemeralContainers,
    Eviction,
    Exec,
    Finalize,
    Instantiate,
    InstantiateBinary,
    Layers,
    Log,
    PortForward,
    Proxy,
    Resize,
    Rollback,
    Scale,
    Status,
    Token,
    Webhooks,
}

/// What rules may know of a write, and tell its author.
pub struct Context {
    pub now: Timestamp,
    pub warnings: Vec<String>,
}

impl Context {
    /// Tells the author of a field that was dropped, as upstream drops it, because its feature is turned off.
    pub(crate) fn drop_disabled(&mut self, field: &str) {
        self.warnings.push(format!("{field} was dropped: its feature is not enabled in Kubernetes 1.34"));
    }

    /// Drops such a field, if `holder` has it.
    pub(crate) fn drop_field(&mut self, holder: Option<&mut Value>, field: &str) {
        if holder.is_some_and(|holder| !holder.unset(field).is_null()) {
            self.drop_disabled(field);
        }
    }
}

/// A kind's pure functions. `old` is the stored object, and `None` on creation.
pub trait Rules: Send + Sync {
    /// What a name must look like.
    fn name(&self, name: &str) -> names::Verdict {
        names::subdomain(name)
    }

    /// Defaults for the object as a whole. Those of the types that kinds share are in `defaults`.
    fn defaults(&self, _object: &mut Value) {}

    /// The same, for a kind whose defaults aren't ours and so may be of any size.
    fn fill(&self, object: &mut Value, _nulls: Nulls) -> Result<(), Mismatch> {
        self.defaults(object);
        Ok(())
    }

    /// For a kind with the `status` subresource: undoes what a write to the object itself did to its status.
    fn keep_status(&self, object: &mut Value, old: &Value) {
        object.copy_from(old, "status");
    }

    /// Sets what the server decides and drops what can't be asked for, before validation.
    fn prepare(&self, _object: &mut Value, _old: Option<&Value>, _context: &mut Context) {}

    /// Checks all but `metadata`, on creation and on update.
    fn validate(&self, _object: &At) {}

    /// Checks what only a new object must satisfy.
    fn validate_create(&self, _object: &At) {}

    /// Checks what may not change.
    fn validate_update(&self, _object: &At, _old: &Value) {}

    /// For a kind that is on its way out: what every request for it is told.
    fn deprecation(&self) -> Option<&'static str> {
        None
    }

    /// Warns of what is valid but probably a mistake, in a new object or a changed spec.
    fn advise(&self, _object: &At) {}

    /// Records in a new `status` when it changed.
    fn stamp_status(&self, _object: &mut Value, _old: &Value, _now: Timestamp) {}

    /// Restores what a write to `status` may not change, besides `spec`.
    fn prepare_status(&self, _object: &mut Value, _old: &Value) {}

    fn validate_status(&self, _object: &At, _old: &Value) {}

    /// Dotted paths besides `spec` that a write to `status` can't come to own.
    fn unowned_by_status(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether this change starts a new generation.
    fn is_new_generation(&self, object: &Value, old: &Value) -> bool {
        object["spec"] != old["spec"]
    }

    /// For a kind that is deleted gracefully: the seconds that this object gets.
    fn grace_period(&self, _object: &Value, _asked: Option<i64>) -> Option<i64> {
        None
    }

    /// Marks an object whose deletion has begun, beyond its metadata.
    fn begin_deletion(&self, _object: &mut Value) {}

    /// Whether something other than `metadata.finalizers` keeps a deleted object in existence.
    fn is_held(&self, _object: &Value) -> bool {
        false
    }

    /// The OpenAPI v3 schema of a kind that isn't in the type table. Other kinds' follow from their shapes.
    fn openapi(&self) -> Option<Value> {
        None
    }

    /// For a custom resource, where `scale` finds its values.
    fn scale_paths(&self) -> Option<&ScalePaths> {
        None
    }

    /// The columns that follow Name.
    fn columns(&self) -> Vec<Column> {
        vec![Column::created_at()]
    }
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

impl Subresource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Attach => "attach",
            Self::Binding => "binding",
            Self::Duplicate => "clone",
            Self::EphemeralContainers => "ephemeralcontainers",
            Self::Eviction => "eviction",
            Self::Exec => "exec",
            Self::Finalize => "finalize",
            Self::Instantiate => "instantiate",
            Self::InstantiateBinary => "instantiatebinary",
            Self::Layers => "layers",
            Self::Log => "log",
            Self::PortForward => "portforward",
            Self::Proxy => "proxy",
            Self::Resize => "resize",
            Self::Rollback => "rollback",
            Self::Scale => "scale",
            Self::Status => "status",
            Self::Token => "token",
            Self::Webhooks => "webhooks",
        }
    }

    pub fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Approval => &["get", "patch", "update"],
            Self::Binding | Self::Token => &["create"],
            Self::EphemeralContainers | Self::Resize => &["get", "patch", "update"],
            Self::Eviction | Self::Instantiate | Self::Rollback => &["create"],
            Self::Duplicate | Self::InstantiateBinary | Self::Webhooks => &["create"],
            Self::Attach | Self::Exec | Self::PortForward => &["create", "get"],
            Self::Proxy => &["create", "delete", "get", "patch", "update"],
            Self::Finalize => &["update"],
            Self::Layers | Self::Log => &["get"],
            Self::Scale | Self::Status => &["get", "patch", "update"],
        }
    }
}
