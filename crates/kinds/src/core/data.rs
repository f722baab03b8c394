//! ConfigMap and Secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::Rules;
use crate::check::{At, Problem, names};
use crate::json::Json;
use crate::table::Column;

const MAX_BYTES: usize = 1 << 20;

pub(super) struct ConfigMap;

impl Rules for ConfigMap {
    fn validate(&self, map: &At) {
        let (data, binary) = (map.get("data"), map.get("binaryData"));
        for (key, entry) in data.pairs().chain(binary.pairs()) {
            entry.check_text(key, names::data_key);
        }
        for (key, entry) in data.pairs().filter(|(key, _)| !binary[key].is_null()) {
            entry.report(Problem::Invalid(key.into()), "the key is also in binaryData");
        }
        let text_bytes: usize = data.entries().map(|(_, value)| value.text().len()).sum();
        check_size(&map.at("[]"), text_bytes + decoded_bytes(&binary));
    }

    fn validate_update(&self, map: &At, old: &Value) {
        check_frozen(map, old, &["data", "binaryData"]);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::count("Data", |map| map["data"].entries().chain(map["binaryData"].entries()).count()),
            Column::age(),
        ]
    }
}

pub(super) struct Secret;

impl Rules for Secret {
    fn defaults(&self, secret: &mut Value) {
        secret.default_to("type", "Opaque");
        for (key, text) in secret.unset("stringData").entries() {
            secret["data"].set(key, STANDARD.encode(text.text()));
        }
    }

    fn validate(&self, secret: &At) {
        let data = secret.get("data");
        data.pairs().for_each(|(key, entry)| entry.check_text(key, names::data_key));
        check_size(&data, decoded_bytes(&data));
        let present = |key| !data[key].is_null();
        match secret["type"].text() {
            "kubernetes.io/service-account-token" => {
                secret.get("metadata.annotations").key("kubernetes.io/service-account.name").need();
            }
            "kubernetes.io/dockercfg" => check_json(&data.key(".dockercfg")),
            "kubernetes.io/dockerconfigjson" => check_json(&data.key(".dockerconfigjson")),
            "kubernetes.io/basic-auth" if !present("username") && !present("password") => {
                ["username", "password"].iter().for_each(|key| data.key(key).required("one of the two is needed"));
            }
            "kubernetes.io/ssh-auth" => drop(data.key("ssh-privatekey").need()),
            "kubernetes.io/tls" => {
                ["tls.crt", "tls.key"]
                    .into_iter()
                    .filter(|key| !present(key))
                    .for_each(|key| data.key(key).required(""));
            }
            _ => {}
        }
    }

    fn validate_update(&self, secret: &At, old: &Value) {
        secret.immutable(old, &["type"]);
        check_frozen(secret, old, &["data"]);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::field("Type", "/type", ""),
            Column::count("Data", |it| it["data"].entries().count()),
            Column::age(),
        ]
    }
}

/// The content is never shown in a fault.
fn check_json(entry: &At) {
    let is_object = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).is_ok_and(|json| json.is_object());
    if entry.is_null() {
        entry.required("");
    } else if !STANDARD.decode(entry.str()).is_ok_and(is_object) {
        entry.report(Problem::Invalid("<secret contents redacted>".into()), "must be a JSON object");
    }
}

fn decoded_bytes(data: &Value) -> usize {
    data.entries().map(|(_, value)| value.text().trim_end_matches('=').len() * 3 / 4).sum()
}

fn check_size(field: &At, bytes: usize) {
    if bytes > MAX_BYTES {
        field.report(Problem::TooLong, format!("the values may not be more than {MAX_BYTES} bytes in all"));
    }
}

fn check_frozen(object: &At, old: &Value, fields: &[&str]) {
    if old["immutable"] == true {
        for field in fields.iter().chain(&["immutable"]).filter(|field| object[field] != old[field]) {
            object.get(field).forbidden("field is immutable when `immutable` is set");
        }
    }
}
