//! Registry credentials, and which of them apply to an image.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::Deserialize;

use crate::Reference;
use crate::reference::{DOCKER_HUB, split_port};

/// Credentials from any number of Docker configuration files. The default one pulls anonymously.
#[derive(Clone, Debug, Default)]
pub struct Keyring {
    /// By `host[:port][/path]`, where a label of the host may hold `*`.
    entries: BTreeMap<String, Vec<Credential>>,
}

#[derive(Clone)]
pub(crate) struct Credential {
    pub(crate) user: String,
    pub(crate) password: String,
    /// Such as `the Secret "quay"`.
    pub(crate) origin: String,
}

impl fmt::Debug for Credential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Credential").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Why a Docker configuration was refused. The parser's own message is left out, since it can quote a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyringError {
    #[error("it has neither .dockerconfigjson nor .dockercfg")]
    Empty,
    #[error("not a Docker configuration: unexpected content at line {line}, column {column}")]
    Syntax { line: usize, column: usize },
    #[error("the `auth` for {0:?} is not the base64 of user:password")]
    Auth(String),
}

#[derive(Deserialize)]
struct Entry {
    username: Option<String>,
    password: Option<String>,
    auth: Option<String>,
}

impl Keyring {
    /// Adds the credentials of a Secret, given its name and a way to read its keys. After an error nothing was added.
    pub fn add_secret(&mut self, name: &str, read: impl Fn(&str) -> Option<Vec<u8>>) -> Result<(), KeyringError> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default)]
            auths: BTreeMap<String, Entry>,
        }
        let entries: BTreeMap<String, Entry> = match read(".dockerconfigjson") {
            Some(json) => parse::<File>(&json)?.auths,
            None => parse(&read(".dockercfg").ok_or(KeyringError::Empty)?)?,
        };
        let decode = |(location, entry): (String, Entry)| match entry.login() {
            Some(login) => Ok((location, login)),
            None => Err(KeyringError::Auth(location)),
        };
        for (location, (user, password)) in entries.into_iter().map(decode).collect::<Result<Vec<_>, _>>()? {
            if !(user.is_empty() && password.is_empty()) {
                self.add(&location, Credential { user, password, origin: format!("the Secret {name:?}") });
            }
        }
        Ok(())
    }

    /// Adds a service account's token, for the cluster's own `registry`.
    pub fn add_account(&mut self, registry: &str, account: &str, token: String) {
        let origin = format!("the service account {account:?}");
        self.add(registry, Credential { user: "serviceaccount".into(), password: token, origin });
    }

    fn add(&mut self, location: &str, credential: Credential) {
        self.entries.entry(scope(location)).or_default().push(credential);
    }

    /// The credentials to try, in order: reversed, longer paths come before shorter, and names before wildcards.
    pub(crate) fn matching(&self, image: &Reference) -> Vec<&Credential> {
        self.entries.iter().rev().filter(|(scope, _)| covers(scope, image)).flat_map(|(_, found)| found).collect()
    }
}

impl Entry {
    fn login(self) -> Option<(String, String)> {
        let Some(auth) = self.auth.filter(|auth| !auth.is_empty()) else {
            return Some((self.username.unwrap_or_default(), self.password.unwrap_or_default()));
        };
        let auth: String = auth.chars().filter(|c| !c.is_whitespace() && *c != '=').collect();
        let text = String::from_utf8(STANDARD_NO_PAD.decode(auth).ok()?).ok()?;
        let (user, password) = text.split_once(':')?;
        Some((user.to_owned(), password.to_owned()))
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, KeyringError> {
    serde_json::from_slice(json).map_err(|error| KeyringError::Syntax { line: error.line(), column: error.column() })
}

/// Turns a key such as `https://index.docker.io/v1/` into `docker.io/`.
fn scope(location: &str) -> String {
    let location = location.strip_prefix("https://").or_else(|| location.strip_prefix("http://")).unwrap_or(location);
    let (host, path) = location.split_once('/').unwrap_or((location, ""));
    let path = path.strip_prefix("v1/").or_else(|| path.strip_prefix("v2/")).unwrap_or(path);
    format!("{}/{path}", if host == "index.docker.io" { DOCKER_HUB } else { host })
}

fn covers(scope: &str, image: &Reference) -> bool {
    let (authority, path) = scope.split_once('/').unwrap_or((scope, ""));
    let ((pattern, port), (host, image_port)) = (split_port(authority), split_port(image.registry()));
    port == image_port
        && image.repository().starts_with(path)
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| glob(pattern, label))
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn users(keyring: &Keyring, image: &str) -> Vec<String> {
        keyring.matching(&image.parse().unwrap()).iter().map(|found| found.user.clone()).collect()
    }

    #[test]
    fn keys_match_by_host_port_and_path() {
        let cases = [
            ("quay.io", "quay.io/a/b", true),
            ("https://quay.io/v2/", "quay.io/a", true),
            ("https://index.docker.io/v1/", "nginx", true),
            ("docker.io", "team/app", true),
            ("https://index.docker.io/v1/", "quay.io/a", false),
            ("*.example.com", "r.example.com/a", true),
            ("*.example.com", "a.r.example.com/a", false),
            ("*.example.com", "example.com/a", false),
            ("r*-*u.example.com", "reg-eu.example.com/a", true),
            ("r*r.example.com", "r.example.com/a", false),
            ("quay.io", "quay.io.example.com/a", false),
            ("quay.io:5000", "quay.io/a", false),
            ("quay.io", "quay.io:5000/a", false),
            ("quay.io/team", "quay.io/team/app", true),
            ("quay.io/team", "quay.io/other/app", false),
        ];
        for (key, image, expected) in cases {
            let mut keyring = Keyring::default();
            keyring
                .add_secret("s", |_| Some(json!({"auths": {key: {"auth": "dTpwOnE="}}}).to_string().into()))
                .unwrap();
            assert_eq!(users(&keyring, image) == ["u"], expected, "{key} for {image}");
        }
    }

    #[test]
    fn the_most_specific_key_comes_first() {
        let mut keyring = Keyring::default();
        let file = json!({"*.io": {"username": "c"}, "quay.io": {"username": "b"}, "quay.io/a": {"username": "a"}});
        keyring.add_secret("s", |key| (key == ".dockercfg").then(|| file.to_string().into())).unwrap();
        assert_eq!(users(&keyring, "quay.io/a/b"), ["a", "b", "c"]);
    }

    #[test]
    fn errors_quote_no_secret() {
        for file in [r#"{"auths": {"r": "hunter2"}}"#, r#"{"auths": {"r": {"auth": "hunter2"}}}"#] {
            let error = Keyring::default().add_secret("s", |_| Some(file.into())).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
