//! Keeps what is secret out of an archive: a Secret's content, wherever else it turns up, and other kinds' credentials.

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::object::Json;

const MARK: &str = "[redacted]";
/// A shorter value would be found in ordinary words.
const SHORTEST: usize = 6;
/// What the platform puts into a token's Secret beside the token.
const PUBLIC_KEYS: [&str; 3] = ["namespace", "ca.crt", "service-ca.crt"];
/// Fields of OAuth clients, webhook triggers and the like, where they hold text.
const CREDENTIALS: [&str; 6] = ["secret", "additionalSecrets", "password", "token", "stringData", "clientSecret"];
/// These may hold a copy of the whole object, or a token.
const COPIES: [&str; 2] = ["kubectl.kubernetes.io/last-applied-configuration", "openshift.io/token-secret.value"];

pub(super) struct Redactor(Result<AhoCorasick, aho_corasick::BuildError>);

impl Redactor {
    pub(super) fn of(secrets: &[Value]) -> Self {
        let mut values = Vec::new();
        for (_, encoded) in
            secrets.iter().flat_map(|it| it["data"].entries()).filter(|(key, _)| !PUBLIC_KEYS.contains(&key.as_str()))
        {
            let plain = String::from_utf8_lossy(&STANDARD.decode(encoded.text()).unwrap_or_default()).trim().to_owned();
            if plain.len() >= SHORTEST {
                values.extend([encoded.text().to_owned(), plain]);
            }
        }
        Self(AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values))
    }

    /// With too many values to search for, no text is safe.
    pub(super) fn scrub(&self, text: &str) -> String {
        let (Ok(values), mut clean) = (&self.0, String::new()) else { return MARK.into() };
        values.replace_all_with(text, &mut clean, |_, _, clean| {
            clean.push_str(MARK);
            true
        });
        clean
    }

    pub(super) fn scrub_all(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_all(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.scrub_all(field)),
            _ => {}
        }
    }
}

/// Of a Secret, the names of its keys stay.
pub(super) fn strip(object: &mut Value, is_secret: bool) {
    if is_secret {
        object.pointer_mut("/metadata/annotations").into_iter().for_each(blank);
    }
    credentials(object, is_secret);
}

fn credentials(value: &mut Value, is_secret: bool) {
    // A template holds Secrets too.
    let is_secret = is_secret || value["kind"] == "Secret";
    match value {
        Value::String(text) if text.contains("PRIVATE KEY-----") => *text = MARK.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| credentials(item, false)),
        Value::Object(fields) => {
            fields.retain(|key, _| key != "managedFields" && !COPIES.contains(&key.as_str()));
            for (key, field) in fields {
                // A volume's `secret` is an object, and only names one.
                let is_credential = CREDENTIALS.contains(&key.as_str()) && (!field.is_object() || key == "stringData");
                if is_credential || (is_secret && key == "data") { blank(field) } else { credentials(field, false) }
            }
        }
        _ => {}
    }
}

fn blank(value: &mut Value) {
    match value {
        Value::String(text) => *text = MARK.into(),
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::Object(fields) => fields.values_mut().for_each(blank),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_secret_stays_and_names_do() {
        let data = json!({"pass": STANDARD.encode("hush-hush\n"), "pin": STANDARD.encode("hush"), "namespace": STANDARD.encode("kept-namespace")});
        let secret =
            json!({"metadata": {"name": "kept", "annotations": {"note": "hush", COPIES[0]: "hush"}}, "data": data});
        let redactor = Redactor::of(std::slice::from_ref(&secret));
        for (mut object, is_secret) in [
            (secret, true),
            (
                json!({"metadata": {"namespace": "kept-namespace"}, "env": [{"value": "postgres://a:hush-hush@db"}]}),
                false,
            ),
            (json!({"spec": {"host": "kept", "tls": {"key": "-----BEGIN EC PRIVATE KEY-----\nhush"}}}), false),
            (
                json!({"triggers": [{"github": {"secret": "hush"}}], "volumes": [{"secret": {"secretName": "kept"}}]}),
                false,
            ),
            (json!({"objects": [{"kind": "Secret", "data": {"kept": "hush"}, "stringData": {"a": "hush"}}]}), false),
            (json!({"additionalSecrets": ["hush"], "data": {"a": "kept", "b": STANDARD.encode("hush-hush\n")}}), false),
        ] {
            strip(&mut object, is_secret);
            redactor.scrub_all(&mut object);
            let text = object.to_string();
            assert!(text.contains("kept") && !text.contains("hush") && !text.contains("aHVza"), "{text}");
        }
    }
}
