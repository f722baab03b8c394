//! Ties the steps of a login to one browser, by a secret in a cookie, so that no other site can take a step for it.

use std::sync::atomic::{AtomicBool, Ordering};

use evenkeel_kinds::json::Json;
use evenkeel_pki::secret;
use http::HeaderValue;
use http::header::{COOKIE, ORIGIN, SET_COOKIE};
use http::request::Parts;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Refusal, Visit};
use crate::failure::Failure;
use crate::http::Response;

/// With this prefix, no other host can set it, such as a Route's under the same domain.
const NAME: &str = "__Host-login";
const SEAL_SECONDS: i64 = 15 * 60;

pub(super) struct Browser {
    secret: String,
    is_new: bool,
    is_used: AtomicBool,
}

impl Browser {
    pub(super) fn of(request: &Parts) -> Result<Self, Failure> {
        let cookies = request.headers.get_all(COOKIE).iter().filter_map(|it| it.to_str().ok());
        let sent = cookies.flat_map(|it| it.split(';')).find_map(|it| it.trim().strip_prefix(NAME)?.strip_prefix('='));
        let sent = sent.filter(|it| !it.is_empty());
        let secret = sent.map_or_else(secret::random, |it| Ok(it.into())).map_err(Failure::internal)?;
        Ok(Self { secret, is_new: sent.is_none(), is_used: AtomicBool::new(false) })
    }

    /// A value that only this browser's requests lead to, and that gives away no other purpose's.
    pub(super) fn proof(&self, purpose: &str) -> String {
        self.is_used.store(true, Ordering::Relaxed);
        secret::digest(&format!("{purpose}\n{}", self.secret))
    }

    pub(super) fn remember(&self, response: &mut Response) {
        let cookie = HeaderValue::try_from(format!("{NAME}={}; Path=/; Secure; HttpOnly; SameSite=Lax", self.secret));
        let is_needed = self.is_new && self.is_used.load(Ordering::Relaxed);
        response.headers_mut().extend(cookie.ok().filter(|_| is_needed).map(|cookie| (SET_COOKIE, cookie)));
    }
}

impl Visit<'_> {
    /// What a form must send back as `csrf`.
    pub(super) fn form_proof(&self) -> String {
        self.browser.proof("form")
    }

    /// Cookies are shared with a host's other ports, so the form's origin is checked too.
    pub(super) fn check_form(&self) -> Result<(), Refusal> {
        let is_from_here = ["", self.issuer.as_str()].contains(&self.header(ORIGIN));
        if is_from_here && secret::same(self.form.text("csrf"), &self.form_proof()) {
            Ok(())
        } else {
            Err(Refusal::Stale)
        }
    }

    /// `content`, in a form that this browser can bring back for a while, and nobody can alter. It has no audience, so
    /// it can't pass for a service account's token, which the same key signs.
    pub(super) fn seal(&self, purpose: &str, content: &Value) -> Result<String, Refusal> {
        let until = Timestamp::now().as_second() + SEAL_SECONDS;
        let claims = json!({"browser": self.browser.proof(purpose), "until": until, "content": content});
        Ok(self.server.config.signing_key.sign(&claims)?)
    }

    pub(super) fn unseal(&self, purpose: &str, sealed: &str) -> Result<Value, Refusal> {
        let mut claims = self.server.config.signing_key.verify(sealed).map_err(|_| Refusal::Stale)?;
        let holds = secret::same(claims["browser"].text(), &self.browser.proof(purpose))
            && Timestamp::now().as_second() < claims["until"].int();
        if holds { Ok(claims.unset("content")) } else { Err(Refusal::Stale) }
    }
}
