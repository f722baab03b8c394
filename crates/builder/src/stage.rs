//! An image in the making.

use std::collections::BTreeMap;
use std::path::PathBuf;

use evenkeel_images::{Descriptor, Digest, Listing, Pulled, Source, architecture};
use evenkeel_kinds::json::Json;
use evenkeel_runtime::Program;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::error::{Context, Result};
use crate::site::{Site, Stack};
use crate::{IDS, pack};

const CONFIGURATION_TYPE: &str = "application/vnd.oci.image.config.v1+json";

#[derive(Clone)]
pub(crate) struct Layer {
    pub(crate) descriptor: Descriptor,
    pub(crate) diff_id: Digest,
    pub(crate) blob: Blob,
}

#[derive(Clone)]
pub(crate) enum Blob {
    File(PathBuf),
    /// The base image's layers are kept only unpacked. A push copies them from their registry.
    Remote(Source),
}

#[derive(Default)]
pub(crate) struct Stage {
    pub(crate) stack: Stack,
    pub(crate) layers: Vec<Layer>,
    pub(crate) settings: Settings,
    pub(crate) author: Option<String>,
    /// The `ARG`s that a later stage inherits.
    pub(crate) arguments: BTreeMap<String, String>,
    history: Vec<Value>,
}

/// An image's `config`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings(pub(crate) Value);

impl Stage {
    pub(crate) fn of(Pulled { image, source, found }: Pulled) -> Result<Self> {
        let mut file: Value = serde_json::from_slice(&found.configuration).to("read the image's configuration")?;
        let diff_ids = file["rootfs"]["diff_ids"].texts().filter_map(|it| it.parse().ok());
        let layer = |(descriptor, diff_id): (Descriptor, _)| {
            let packing = ["gzip", "zstd"].into_iter().find(|it| descriptor.media_type.ends_with(it));
            let media_type = packing
                .map_or_else(|| pack::MEDIA_TYPE.replace("+gzip", ""), |it| pack::MEDIA_TYPE.replace("gzip", it));
            Layer {
                descriptor: Descriptor::new(&media_type, descriptor.digest, descriptor.size),
                diff_id,
                blob: Blob::Remote(source.clone()),
            }
        };
        let layers = Vec::from_iter(found.manifest.layers.into_iter().zip(diff_ids).map(layer));
        // Registries refuse a history that doesn't account for each layer.
        let mut history = file["history"].items().to_vec();
        if history.iter().filter(|it| it["empty_layer"] != true).count() != layers.len() {
            history = vec![json!({}); layers.len()];
        }
        let stack = Stack { closed: image.layers, open: None };
        Ok(Self { stack, layers, history, settings: Settings(file.unset("config")), ..Self::default() })
    }

    /// For a later stage that begins where this finished one ends.
    pub(crate) fn successor(&self, site: &Site<'_>) -> Self {
        let (layers, history, settings) = (self.layers.clone(), self.history.clone(), self.settings.clone());
        Self {
            stack: site.branch(&self.stack),
            layers,
            history,
            settings,
            author: None,
            arguments: self.arguments.clone(),
        }
    }

    /// Makes a layer of what steps have written since the last, if they have written anything.
    pub(crate) fn close(&mut self, site: &Site<'_>, made_by: &str) -> Result<Option<&Layer>> {
        let is_filled = |folder: &PathBuf| folder.read_dir().map_or(true, |mut all| all.next().is_some());
        let Some(folder) = self.stack.open.take().filter(is_filled) else {
            self.note(made_by, false);
            return Ok(None);
        };
        let file = site.path();
        let (descriptor, diff_id) = pack::pack(&folder, &file, IDS).to("pack a layer")?;
        self.add(Layer { descriptor, diff_id, blob: Blob::File(file) }, folder, made_by);
        Ok(self.layers.last())
    }

    pub(crate) fn add(&mut self, layer: Layer, folder: PathBuf, made_by: &str) {
        self.layers.push(layer);
        self.stack.closed.push(folder);
        self.note(made_by, true);
    }

    pub(crate) fn note(&mut self, made_by: &str, has_layer: bool) {
        let mut entry = json!({"created": Timestamp::now(), "created_by": made_by});
        entry.set("empty_layer", (!has_layer).then_some(true));
        self.history.push(entry);
    }

    /// The image's configuration file, and its manifest.
    pub(crate) fn documents(&self) -> Result<(Vec<u8>, Listing)> {
        let diff_ids = Vec::from_iter(self.layers.iter().map(|layer| &layer.diff_id));
        let mut file = json!({
            "created": Timestamp::now(), "architecture": architecture(), "os": "linux", "config": self.settings.0,
            "rootfs": {"type": "layers", "diff_ids": diff_ids}, "history": self.history,
        });
        file.set("author", self.author.clone());
        let file = file.to_string().into_bytes();
        let manifest = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": Descriptor::new(CONFIGURATION_TYPE, Digest::of(&file), file.len() as u64),
            "layers": Vec::from_iter(self.layers.iter().map(|layer| &layer.descriptor)),
        });
        Ok((file, Listing::parse(manifest.to_string().into(), None)?))
    }
}

impl Settings {
    pub(crate) fn list(&self, name: &str) -> Vec<String> {
        self.0[name].texts().map(String::from).collect()
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0["Env"].texts().filter_map(|entry| entry.split_once('='))
    }

    pub(crate) fn set_variable(&mut self, name: &str, value: &str) {
        let (mut all, entry) = (self.list("Env"), format!("{name}={value}"));
        match all.iter_mut().find(|known| known.split('=').next() == Some(name)) {
            Some(known) => *known = entry,
            None => all.push(entry),
        }
        self.0.set("Env", all);
    }

    pub(crate) fn label(&self, name: &str) -> Option<&str> {
        self.0["Labels"][name].as_str().filter(|it| !it.is_empty())
    }

    pub(crate) fn set_label(&mut self, name: &str, value: &str) {
        self.insert("Labels", name, value.into());
    }

    pub(crate) fn insert(&mut self, map: &str, key: &str, value: Value) {
        let mut entries = self.0.unset(map);
        entries.set(key, value);
        self.0.set(map, entries);
    }

    /// A path in the image, which may be given from the working folder.
    pub(crate) fn absolute(&self, path: &str) -> String {
        let folder = self.0["WorkingDir"].text().trim_matches('/');
        match (path.starts_with('/'), folder) {
            (true, _) => path.into(),
            (false, "") => format!("/{path}"),
            (false, _) => format!("/{folder}/{path}"),
        }
    }

    /// The image's own variables win over `defaults`.
    pub(crate) fn program(&self, command: Vec<String>, defaults: &[(String, String)]) -> Program {
        let own = self.variables().map(|(name, value)| (name.into(), value.into()));
        let (user, working_dir) = (self.0["User"].text().into(), self.absolute("").into());
        Program { command, env: defaults.iter().cloned().chain(own).collect(), user, working_dir }
    }
}
