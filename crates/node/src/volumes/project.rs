//! Which files a ConfigMap, Secret, downward API or projected volume holds. Pure.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, KeyToPath, Pod, ServiceAccountTokenProjection, Volume};

use crate::fault::Fault;
use crate::pod::PodExt;
use crate::pod::downward::Downward;
use crate::references::{Objects, Source};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct File {
    pub(super) content: Vec<u8>,
    pub(super) mode: u32,
    pub(super) owner: Option<u32>,
}

/// By path within the volume.
pub(super) type Files = BTreeMap<PathBuf, File>;

pub(super) fn size(files: &Files) -> usize {
    files.values().map(|file| file.content.len()).sum()
}

enum Part<'a> {
    Object { source: Source, name: &'a str, items: &'a [KeyToPath], optional: bool },
    Downward(&'a [DownwardAPIVolumeFile]),
    Token(&'a ServiceAccountTokenProjection),
}

impl<'a> Part<'a> {
    fn object(source: Source, name: &'a str, items: Option<&'a [KeyToPath]>, optional: Option<bool>) -> Self {
        Self::Object { source, name, items: items.unwrap_or_default(), optional: optional == Some(true) }
    }
}

/// Any of the four kinds of volume, as the projected volume that it is a special case of.
pub(super) struct Projection<'a> {
    parts: Vec<Part<'a>>,
    default_mode: Option<i32>,
}

impl<'a> Projection<'a> {
    pub(super) fn of(volume: &'a Volume) -> Option<Self> {
        let (parts, default_mode) = if let Some(it) = &volume.config_map {
            (vec![Part::object(Source::ConfigMap, &it.name, it.items.as_deref(), it.optional)], it.default_mode)
        } else if let Some(it) = &volume.secret {
            let name = it.secret_name.as_deref().unwrap_or_default();
            (vec![Part::object(Source::Secret, name, it.items.as_deref(), it.optional)], it.default_mode)
        } else if let Some(it) = &volume.downward_api {
            (vec![Part::Downward(it.items.as_deref().unwrap_or_default())], it.default_mode)
        } else {
            let projected = volume.projected.as_ref()?;
            let parts = projected.sources.iter().flatten().flat_map(|from| {
                [
                    from.config_map
                        .as_ref()
                        .map(|it| Part::object(Source::ConfigMap, &it.name, it.items.as_deref(), it.optional)),
                    from.secret
                        .as_ref()
                        .map(|it| Part::object(Source::Secret, &it.name, it.items.as_deref(), it.optional)),
                    from.downward_api.as_ref().map(|it| Part::Downward(it.items.as_deref().unwrap_or_default())),
                    from.service_account_token.as_ref().map(Part::Token),
                ]
            });
            (parts.flatten().collect(), projected.default_mode)
        };
        Some(Self { parts, default_mode })
    }

    pub(super) fn objects(&self) -> Vec<(Source, String)> {
        let named = |part: &Part| {
            if let Part::Object { source, name, .. } = part { Some((*source, (*name).to_owned())) } else { None }
        };
        self.parts.iter().filter_map(named).collect()
    }

    pub(super) fn tokens(&self) -> Vec<&'a ServiceAccountTokenProjection> {
        self.parts.iter().filter_map(|part| if let Part::Token(token) = part { Some(*token) } else { None }).collect()
    }

    /// `tokens` answers [`Self::tokens`], in order. The contents may take `room` bytes.
    pub(super) fn files(
        &self,
        objects: &Objects,
        tokens: &[String],
        downward: &Downward,
        mut room: usize,
    ) -> Result<Files, Fault> {
        let (mut files, mut tokens, pod) = (Files::new(), tokens.iter(), downward.pod);
        let mut add = |path: &str, content: &[u8], mode: Option<i32>, owner| {
            room = room.checked_sub(content.len()).ok_or(Fault::TooLarge("the content of the pod's volumes"))?;
            let mode = mode.or(self.default_mode).unwrap_or(0o644).unsigned_abs() & 0o777;
            let mode = if pod.fs_group().is_some() { mode | 0o440 } else { mode };
            files.insert(file_path(path)?, File { content: content.to_vec(), mode, owner });
            Ok::<_, Fault>(())
        };
        for part in &self.parts {
            match *part {
                Part::Object { source, name, items, optional } => {
                    let Some(data) = objects.get(&(source, name.to_owned())) else {
                        if optional { continue } else { return Err(source.missing(name)) }
                    };
                    if items.is_empty() {
                        data.iter().try_for_each(|(key, value)| add(key, value, None, None))?;
                    }
                    for item in items.iter().filter(|item| !optional || data.contains_key(&item.key)) {
                        let value = data.get(&item.key).ok_or_else(|| source.missing_key(name, &item.key))?;
                        add(&item.path, value, item.mode, None)?;
                    }
                }
                Part::Downward(items) => {
                    for item in items {
                        let value = match &item.resource_field_ref {
                            Some(resource) => downward.resource(resource, None)?,
                            None => downward.field(item.field_ref.as_ref().map_or("", |field| &field.field_path))?,
                        };
                        add(&item.path, value.as_bytes(), item.mode, None)?;
                    }
                }
                Part::Token(token) => {
                    // A token is kept from other users where we know who needs it.
                    let owner = sole_user(pod);
                    let mode = (owner.is_some() || pod.fs_group().is_some()).then_some(0o600);
                    add(&token.path, tokens.next().map_or(&[], String::as_bytes), mode, owner)?;
                }
            }
        }
        Ok(files)
    }
}

/// Names that begin with `..` belong to the volume's own machinery.
fn file_path(text: &str) -> Result<PathBuf, Fault> {
    let path: PathBuf = Path::new(text).components().filter(|part| *part != Component::CurDir).collect();
    let usable =
        super::stays_inside(text) && path.to_str().is_some_and(|path| !path.is_empty() && !path.starts_with(".."));
    if usable { Ok(path) } else { Err(Fault::invalid("the path", text)) }
}

/// The user that all of the pod's containers are told to run as, if there is one.
fn sole_user(pod: &Pod) -> Option<u32> {
    let shared = pod.spec().security_context.as_ref().and_then(|it| it.run_as_user);
    let mut users = pod.containers().map(|one| one.security_context.as_ref().and_then(|it| it.run_as_user).or(shared));
    let first = users.next()??;
    users.all(|user| user == Some(first)).then_some(first)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn listing(mut volume: Value, security: &Value) -> String {
        volume["name"] = json!("v");
        let pod = crate::testing::pod(&json!({"containers": [{"name": "a"}], "securityContext": security}));
        let downward =
            Downward { pod: &pod, host_address: [0; 4].into(), pod_address: None, capacity: Default::default() };
        let data = [("a".into(), b"1".to_vec()), ("b".into(), b"2".to_vec())];
        let objects = Objects::from([((Source::ConfigMap, "c".into()), data.into())]);
        let volume = serde_json::from_value(volume).unwrap();
        let show = |(path, file): (&PathBuf, &File)| {
            format!(
                "{}={}:{:o}:{}",
                path.display(),
                String::from_utf8_lossy(&file.content),
                file.mode,
                file.owner.unwrap_or(0)
            )
        };
        match Projection::of(&volume).unwrap().files(&objects, &["T".into()], &downward, 4) {
            Ok(files) => files.iter().map(show).collect::<Vec<_>>().join(" "),
            Err(fault) => fault.to_string(),
        }
    }

    #[test]
    fn volumes_become_files() {
        let item = |key: &str, path: &str| json!({"configMap": {"name": "c", "items": [{"key": key, "path": path, "mode": 0o400}]}});
        let name = json!({"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]});
        let token =
            json!({"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}, {"downwardAPI": name}]}});
        let copies = ["1", "2", "3", "4", "5"].map(|path| json!({"key": "a", "path": path}));
        let none = json!({});
        for (volume, security, expected) in [
            (json!({"configMap": {"name": "c"}}), &none, "a=1:644:0 b=2:644:0"),
            (
                json!({"configMap": {"name": "c", "items": copies}}),
                &none,
                "the content of the pod's volumes is too large",
            ),
            (item("b", "./x/y"), &none, "x/y=2:400:0"),
            (item("b", "y"), &json!({"fsGroup": 9}), "y=2:440:0"),
            (item("z", "y"), &none, r#"couldn't find key z in configmap "c""#),
            (item("a", "x/../../y"), &none, r#"the path "x/../../y" is not valid"#),
            (item("a", "./..data"), &none, r#"the path "./..data" is not valid"#),
            (json!({"secret": {"secretName": "c"}}), &none, r#"secret "c" not found"#),
            (json!({"secret": {"secretName": "c", "optional": true}}), &none, ""),
            (token.clone(), &none, "name=web:644:0 token=T:644:0"),
            (token.clone(), &json!({"runAsUser": 7}), "name=web:644:0 token=T:600:7"),
            (token, &json!({"fsGroup": 9}), "name=web:644:0 token=T:640:0"),
        ] {
            assert_eq!(listing(volume, security), expected);
        }
    }
}
