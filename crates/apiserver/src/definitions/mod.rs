//! CustomResourceDefinitions at work: their kinds join the catalog, and their objects go before they do.
//!
//! The catalog follows the store before a definition's write is answered, so its kind can be used at once.

mod names;
mod upkeep;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use evenkeel_kinds::apiextensions::version_order;
use evenkeel_kinds::custom;
use evenkeel_kinds::json::Json;
use evenkeel_store::Revision;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};

use names::{Claims, Verdict};
pub(crate) use upkeep::run;

use crate::catalog::{Custom, Resource};
use crate::server::Server;
use crate::stored::Entry;

pub(crate) const COLLECTION: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// By name, which is also the name of the collection that holds a definition's objects.
#[derive(Default)]
pub(crate) struct Definitions(Mutex<BTreeMap<Arc<str>, Loaded>>);

/// What is kept of a definition, so that each of its versions is parsed once.
struct Loaded {
    revision: Revision,
    group: String,
    created: String,
    wanted: Value,
    /// The names that its status says it has.
    held: Value,
    was_established: bool,
    /// A hash of its `uid` and `spec`.
    content: u64,
    verdict: Verdict,
    served: Option<Served>,
}

struct Served {
    /// The content and the names that the resources were made from.
    source: (u64, Value),
    resources: Vec<Arc<Resource>>,
    _ends_watches: DropGuard,
}

/// Brings the catalog in line with the definitions in the store.
pub(crate) fn load(server: &Server) {
    let mut known = server.definitions.0.lock();
    let entries = server.store.list(COLLECTION, "").entries;
    let is_current = |entry: &Arc<Entry>| known.get(&*entry.key).is_some_and(|it| it.revision == entry.revision);
    if known.len() == entries.len() && entries.iter().all(is_current) {
        return;
    }
    let mut before = std::mem::take(&mut *known);
    let mut all: Vec<_> = entries.iter().map(|entry| (entry, refresh(entry, before.remove(&*entry.key)))).collect();
    let mut claims = Claims::of_built_in(&server.catalog.all());
    all.iter().for_each(|(entry, loaded)| claims.hold(&entry.key, &loaded.group, &loaded.held));
    // The earlier of two that want a name gets it.
    all.sort_by(|(_, a), (_, b)| (&a.created, a.revision).cmp(&(&b.created, b.revision)));
    let mut replaced = Vec::new();
    for (entry, mut loaded) in all {
        loaded.verdict = claims.judge(&entry.key, &loaded.group, &loaded.wanted, &loaded.held);
        let source = (loaded.content, loaded.verdict.accepted.clone());
        let is_served = loaded.is_established() && !server.catalog.is_built_in(&entry.key);
        if loaded.served.as_ref().map(|it| &it.source) != is_served.then_some(&source) {
            replaced.push(std::mem::replace(&mut loaded.served, is_served.then(|| serve(entry, source))));
        }
        known.insert((*entry.key).into(), loaded);
    }
    let mut resources: Vec<_> = known.values().flat_map(|it| &it.served).flat_map(|it| it.resources.clone()).collect();
    resources.sort_by_cached_key(|it| (it.group.clone(), version_order(&it.version)));
    // What was replaced is dropped only after this, so that a watch that it ends resumes on the new resource.
    server.catalog.set_custom(resources);
}

impl Loaded {
    /// Once it is, it stays so, even if it later asks for a name that is taken.
    fn is_established(&self) -> bool {
        self.was_established || self.verdict.conflict.is_none()
    }
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

fn refresh(entry: &Entry, known: Option<Loaded>) -> Loaded {
    let served = match known {
        Some(known) if known.revision == entry.revision => return known,
        known => known.and_then(|known| known.served),
    };
    let definition = parse(&entry.value);
    let (metadata, spec, status) = (&definition["metadata"], &definition["spec"], &definition["status"]);
    let mut content = DefaultHasher::new();
    (&metadata["uid"], spec).hash(&mut content);
    Loaded {
        revision: entry.revision,
        group: spec["group"].text().into(),
        created: metadata["creationTimestamp"].text().into(),
        wanted: spec["names"].clone(),
        held: status["acceptedNames"].clone(),
        was_established: status["conditions"]
            .items()
            .iter()
            .any(|it| it["type"] == "Established" && it["status"] == "True"),
        content: content.finish(),
        verdict: Verdict::default(),
        served,
    }
}

fn serve(entry: &Entry, source: (u64, Value)) -> Served {
    let (definition, json, retired) = (parse(&entry.value), entry.value.clone(), CancellationToken::new());
    let (spec, reread): (_, custom::Source) = (&definition["spec"], Arc::new(move || parse(&json)));
    let versions = spec["versions"].items();
    let storage = versions.iter().find(|version| version["storage"] == true).map_or("", |it| it["name"].text());
    let converter = spec["conversion"].get("webhook").cloned().map(Arc::new);
    let resource = |(kind, version): (evenkeel_kinds::Kind, &Value)| {
        let custom = Custom {
            served: version["served"] == true,
            storage_version: format!("{}/{storage}", kind.group),
            converter: converter.clone(),
            warning: (version["deprecated"] == true).then(|| deprecation(&kind, version, versions)),
            since: entry.revision,
            retired: retired.clone(),
        };
        Arc::new(Resource::custom(kind, custom))
    };
    let resources = custom::kinds(&definition, &source.1, &reread).into_iter().zip(versions).map(resource).collect();
    Served { source, resources, _ends_watches: retired.drop_guard() }
}

fn deprecation(kind: &evenkeel_kinds::Kind, version: &Value, all: &[Value]) -> String {
    let current = all.iter().filter(|it| it["served"] == true && it["deprecated"] != true).map(|it| it["name"].text());
    let newer =
        current.min_by_key(|it| version_order(it)).filter(|it| version_order(it) < version_order(&kind.version));
    let advice = newer.map(|newer| format!("; use {}/{newer} {}", kind.group, kind.kind)).unwrap_or_default();
    let own = version["deprecationWarning"].as_str().map(String::from);
    own.unwrap_or_else(|| format!("{} {} is deprecated{advice}", kind.api_version(), kind.kind))
}
