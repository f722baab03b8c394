//! The identity providers, which are read from the store at each login.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::{config, providers};
use evenkeel_pki::password::{self, PasswordError};
use serde_json::Value;

use super::Refusal;
use crate::call::Call;
use crate::failure::Failure;
use crate::outbound;
use crate::server::Server;

/// One of the OAuth object's `identityProviders`.
pub(super) struct Provider(pub(super) Value);

/// Somebody whom a provider vouches for.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Account {
    /// What never changes there.
    pub(super) id: String,
    /// What their user is to be called.
    pub(super) name: String,
    pub(super) full_name: String,
    pub(super) email: String,
    /// `None` where the provider has no say in groups.
    pub(super) groups: Option<Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ProviderError {
    #[error("{namespace} has no {kind} {name:?} with the key {key:?}", namespace = config::NAMESPACE)]
    Missing { kind: &'static str, name: String, key: &'static str },
    #[error("the entry of {0:?} is unusable: {1}")]
    Entry(String, PasswordError),
    #[error("line {0} of its file is unusable: {1}")]
    Line(usize, PasswordError),
    #[error("{url}: {cause}")]
    Call { url: String, cause: outbound::Error },
    #[error("its configuration has no https:// URL as {0}")]
    Endpoint(&'static str),
    #[error("the {0} in its answer is absent, or is not the one expected")]
    Claim(&'static str),
    #[error("too many logins are waiting for it")]
    Busy,
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl Provider {
    pub(super) fn name(&self) -> &str {
        self.0["name"].text()
    }

    pub(super) fn is_file(&self) -> bool {
        self.0["type"] == "HTPasswd"
    }

    pub(super) fn refusal(&self, cause: &ProviderError) -> Refusal {
        Refusal::provider(self.name(), cause)
    }
}

/// The provider of this name or, without one, all in their order.
pub(super) fn chosen(server: &Server, name: &str) -> Result<Vec<Provider>, Refusal> {
    let own = server.summary("secrets", config::NAMESPACE, providers::OWN_SECRET).map(|_| providers::own());
    let settings = server.object(config::OAUTHS, "", config::NAME)?.unwrap_or_default();
    let all = own.into_iter().chain(settings["spec"]["identityProviders"].items().iter().cloned()).map(Provider);
    let chosen: Vec<_> = all.filter(|provider| name.is_empty() || provider.name() == name).collect();
    match (chosen.is_empty(), name) {
        (false, _) => Ok(chosen),
        (true, "") => Err(Refusal::NoProvider),
        (true, _) => Err(Refusal::Protocol("invalid_request", format!("There is no identity provider {name:?}."))),
    }
}

/// A value of the Secret that `reference` names.
pub(super) fn secret(server: &Server, reference: &Value, key: &'static str) -> Result<String, ProviderError> {
    let name = reference["name"].text();
    let secret = server.object("secrets", config::NAMESPACE, name)?.unwrap_or_default();
    text(&secret, key).ok_or_else(|| ProviderError::Missing { kind: "Secret", name: name.into(), key })
}

fn text(secret: &Value, key: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&STANDARD.decode(secret["data"][key].as_str()?).ok()?).into_owned())
}

/// Whoever saves a file of passwords hears of a bad line at once, and not from the user who can't log in.
pub(crate) fn check_file(call: &Call, object: &Value) {
    if call.namespace == config::NAMESPACE && &*call.resource.collection == "secrets" {
        let fault = text(object, providers::FILE_KEY).and_then(|file| password::first_fault(&file));
        call.warn(fault.map(|(line, cause)| format!("line {line} of htpasswd lets nobody in: {cause}")));
    }
}

/// The PEM in the ConfigMap that `reference` names, or nothing if it names none.
pub(super) fn authorities(server: &Server, reference: &Value) -> Result<String, ProviderError> {
    let (name, key) = (reference["name"].text(), "ca.crt");
    let map = server.object("configmaps", config::NAMESPACE, name)?.unwrap_or_default();
    match map["data"][key].text() {
        "" if !name.is_empty() => Err(ProviderError::Missing { kind: "ConfigMap", name: name.into(), key }),
        pem => Ok(pem.to_owned()),
    }
}
