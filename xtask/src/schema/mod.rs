//! `cargo xtask schema`: writes the type table from upstream's Go types. Only interface facts are taken.

mod go;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use go::{Body, Declaration, Field, GoType, Package};

const META: &str = "k8s.io/apimachinery/pkg/apis/meta/v1";

/// The folders of kubernetes/api that are read.
const API_PACKAGES: &str = "admission/v1 admissionregistration/v1 apidiscovery/v2 apps/v1 authentication/v1 \
    authorization/v1 autoscaling/v1 autoscaling/v2 batch/v1 certificates/v1 coordination/v1 core/v1 discovery/v1 \
    events/v1 flowcontrol/v1 networking/v1 node/v1 policy/v1 rbac/v1 scheduling/v1 storage/v1";

const OTHER_PACKAGES: [&str; 4] = [
    META,
    "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1",
    "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1",
    "github.com/kubernetes-sigs/service-catalog/pkg/apis/servicecatalog/v1beta1",
];

const OPENSHIFT: &str = "github.com/openshift/api/";

/// The folders of openshift/api that are read, and the kinds that are taken from each.
const OPENSHIFT_KINDS: [(&str, &str); 13] = [
    ("apps/v1", "DeploymentConfig DeploymentConfigRollback DeploymentLog DeploymentRequest"),
    (
        "authorization/v1",
        "ClusterRole ClusterRoleBinding LocalResourceAccessReview LocalSubjectAccessReview ResourceAccessReview \
         ResourceAccessReviewResponse Role RoleBinding RoleBindingRestriction SelfSubjectRulesReview \
         SubjectAccessReview SubjectAccessReviewResponse SubjectRulesReview",
    ),
    ("build/v1", "BinaryBuildRequestOptions Build BuildConfig BuildLog BuildRequest"),
    (
        "config/v1",
        "ClusterOperator ClusterVersion DNS Image ImageDigestMirrorSet ImageTagMirrorSet Infrastructure Ingress Network \
         OAuth Project Scheduler",
    ),
    (
        "image/v1",
        "Image ImageStream ImageStreamImage ImageStreamImport ImageStreamLayers ImageStreamMapping ImageStreamTag \
         ImageTag",
    ),
    ("machineconfiguration/v1", "MachineConfig MachineConfigPool"),
    ("oauth/v1", "OAuthAccessToken OAuthAuthorizeToken OAuthClient OAuthClientAuthorization"),
    ("operatorcontrolplane/v1alpha1", "PodNetworkConnectivityCheck"),
    ("project/v1", "Project ProjectRequest"),
    ("route/v1", "Route"),
    (
        "security/v1",
        "PodSecurityPolicyReview PodSecurityPolicySelfSubjectReview PodSecurityPolicySubjectReview \
         SecurityContextConstraints",
    ),
    ("template/v1", "BrokerTemplateInstance Template TemplateInstance"),
    ("user/v1", "Group Identity User UserIdentityMapping"),
];

/// Bodies that the server reads or writes, but that no kind refers to.
const META_ROOTS: [&str; 3] = ["DeleteOptions", "Status", "PartialObjectMetadata"];

/// `checkouts` are of kubernetes/api, apimachinery, apiextensions-apiserver and kube-aggregator, of openshift/api
/// and of kubernetes-retired/service-catalog, in any order.
pub(crate) fn generate(checkouts: &[PathBuf], table: &Path) -> Result<()> {
    let sources = Sources::read(checkouts)?;
    let mut wanted: Vec<(String, String)> = META_ROOTS.map(|name| (META.to_owned(), name.to_owned())).into();
    for (path, package) in sources.0.iter().filter(|(path, _)| *path != META && !path.starts_with(OPENSHIFT)) {
        let kinds = package.types.iter().filter(|(_, declaration)| is_kind(declaration));
        wanted.extend(kinds.map(|(name, _)| (path.clone(), name.clone())));
    }
    for (folder, kinds) in OPENSHIFT_KINDS {
        wanted.extend(kinds.split_whitespace().map(|name| (format!("{OPENSHIFT}{folder}"), name.to_owned())));
    }
    let mut written: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    let mut seen = BTreeSet::new();
    while let Some((path, name)) = wanted.pop() {
        if seen.insert((path.clone(), name.clone())) {
            let text = sources.describe(&path, &name, &mut wanted).with_context(|| format!("in {path}.{name}"))?;
            written.entry(path).or_default().insert(name, text);
        }
    }
    let mut text = String::from("# Written by `cargo xtask schema`. The format is described in src/table.rs.\n");
    for (path, types) in written {
        let prefix = path.replace("k8s.io", "io.k8s").replace("github.com", "com.github").replace('/', ".");
        writeln!(text, "package {} {prefix}", short_name(&path))?;
        text.extend(types.into_values());
    }
    std::fs::write(table, text).with_context(|| format!("writing {}", table.display()))
}

fn is_kind(declaration: &Declaration) -> bool {
    matches!(&declaration.body, Body::Struct(fields) if fields.iter().any(|field| field.name.ends_with(".TypeMeta")))
}

/// The last two parts of an import path, as in `core/v1`. OpenShift reuses some, so its own are `openshift/apps/v1`.
fn short_name(path: &str) -> String {
    let short = path.rmatch_indices('/').nth(1).map_or(path, |(slash, _)| &path[slash + 1..]);
    if path.starts_with(OPENSHIFT) { format!("openshift/{short}") } else { short.to_owned() }
}

/// Whether "not set" differs from the zero value. A DeploymentConfig's triggers and a review's scopes have a default
/// unless they are `[]`.
fn is_pointer(go_type: &GoType) -> bool {
    matches!(go_type, GoType::Pointer(_))
        || matches!(go_type, GoType::Named { name, .. } if name == "DeploymentTriggerPolicies" || name == "OptionalScopes")
}

/// The types whose JSON form isn't their Go layout.
fn special_shape(package: &str, name: &str) -> Option<&'static str> {
    let meta = package == META;
    Some(match name {
        "string" | "UID" => "string",
        "bool" => "bool",
        "int32" => "int32",
        "int64" | "int" | "uint32" => "int64",
        "float64" => "float64",
        "Quantity" => "quantity",
        "IntOrString" => "int-or-string",
        "RawExtension" | "FieldsV1" | "JSON" => "raw",
        "ExtraValue" => "strings",
        "Duration" if meta => "string",
        "Duration" if package == "time" => "int64",
        "Time" if meta => "time",
        "MicroTime" if meta => "micro-time",
        _ => return None,
    })
}

struct Sources(BTreeMap<String, Package>);

impl Sources {
    fn read(checkouts: &[PathBuf]) -> Result<Self> {
        let mut modules = Vec::new();
        for checkout in checkouts {
            let manifest = std::fs::read_to_string(checkout.join("go.mod"))
                .with_context(|| format!("{} is not a Go module", checkout.display()))?;
            let module = manifest.lines().find_map(|line| line.strip_prefix("module ")).context("no module line")?;
            modules.push((format!("{module}/"), checkout));
        }
        let paths = API_PACKAGES.split_whitespace().map(|folder| format!("k8s.io/api/{folder}"));
        let mut packages = BTreeMap::new();
        let openshift = OPENSHIFT_KINDS.map(|(folder, _)| format!("{OPENSHIFT}{folder}"));
        for path in paths.chain(OTHER_PACKAGES.map(String::from)).chain(openshift) {
            let folder = modules.iter().find_map(|(module, root)| Some(root.join(path.strip_prefix(module)?)));
            let folder = folder.with_context(|| format!("none of the checkouts holds {path}"))?;
            let package = Package::read(&folder, &path)?;
            packages.insert(path, package);
        }
        Ok(Self(packages))
    }

    fn declaration(&self, path: &str, name: &str) -> Result<&Declaration> {
        self.0.get(path).and_then(|package| package.types.get(name)).with_context(|| format!("unknown {path}.{name}"))
    }

    /// One struct's lines. The structs that it refers to are added to `wanted`.
    fn describe(&self, path: &str, name: &str, wanted: &mut Vec<(String, String)>) -> Result<String> {
        let declaration = self.declaration(path, name)?;
        let Body::Struct(fields) = &declaration.body else { bail!("not a struct") };
        let mut text = format!("type {name}");
        if declaration.markers.get("structType") == Some("atomic") {
            text.push_str(" atomic");
        }
        if !fields.is_empty() && fields.iter().all(|field| field.tag("json").is_empty()) {
            text.push_str(" union");
        }
        text.push('\n');
        for field in fields.iter().filter(|field| field.tag("json") != ["-"]) {
            let json = field.tag("json");
            let name = json.first().map_or(field.name.as_str(), |name| if name.is_empty() { "~" } else { name });
            let number = field.tag("protobuf").get(1).copied().unwrap_or("0");
            let shape = self.shape(&field.go_type, path, wanted)?;
            let pointer = if is_pointer(&field.go_type) { "*" } else { "" };
            writeln!(text, " {name} {number} {pointer}{shape}{}", self.attributes(field, path)?)?;
        }
        Ok(text)
    }

    fn shape(&self, go_type: &GoType, user: &str, wanted: &mut Vec<(String, String)>) -> Result<String> {
        let (package, name) = match go_type {
            GoType::Pointer(inner) => return self.shape(inner, user, wanted),
            GoType::Map(value) => return Ok(format!("{{}}{}", self.shape(value, user, wanted)?)),
            GoType::Slice(item) if matches!(&**item, GoType::Named { name, .. } if name == "byte") => {
                return Ok("bytes".to_owned());
            }
            GoType::Slice(item) => return Ok(format!("[]{}", self.shape(item, user, wanted)?)),
            GoType::Named { package, name } => (package, name),
        };
        if let Some(shape) = special_shape(package, name) {
            return Ok(shape.to_owned());
        }
        if let Body::Alias(target) = &self.declaration(package, name)?.body {
            return self.shape(target, user, wanted);
        }
        wanted.push((package.clone(), name.clone()));
        Ok(if package == user { name.clone() } else { format!("{}.{name}", short_name(package)) })
    }

    fn attributes(&self, field: &Field, path: &str) -> Result<String> {
        let (json, markers) = (field.tag("json"), &field.markers);
        let mut words: Vec<String> = Vec::new();
        words.extend(["omitempty", "omitzero"].into_iter().filter(|word| json.contains(word)).map(String::from));
        let optional = json.contains(&"omitempty")
            || json.contains(&"inline")
            || ["optional", "nullable"].iter().any(|marker| markers.get(marker).is_some());
        if !json.is_empty() && (!optional || markers.get("required").is_some()) {
            words.push("required".to_owned());
        }
        let atomic = [markers.get("mapType"), markers.get("structType")].contains(&Some("atomic"));
        words.extend(atomic.then(|| "atomic".to_owned()));
        words.extend((markers.get("structType") == Some("granular")).then(|| "granular".to_owned()));
        for (key, values) in [
            ("patch", field.tag("patchStrategy")),
            ("merge-key", field.tag("patchMergeKey")),
            ("list", markers.all("listType")),
            ("keys", markers.all("listMapKey")),
        ] {
            words.extend((!values.is_empty()).then(|| format!("{key}={}", values.join(","))));
        }
        if let Some(default) = markers.get("default") {
            let constant = default.strip_prefix("ref(").and_then(|rest| rest.strip_suffix(')'));
            let value = constant.map_or(Some(default), |name| Some(self.0.get(path)?.constants.get(name)?.as_str()));
            let value = value.with_context(|| format!("unknown constant in {default}"))?;
            words.push(format!("default={}", value.replace("\": ", "\":")));
        }
        Ok(words.iter().flat_map(|word| [" ", word]).collect())
    }
}
