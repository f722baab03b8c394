//! A request of somebody who has logged in, and the checks that it is theirs.

use std::sync::Arc;
use std::time::Duration;

pub(crate) use evenkeel_cluster::escaped;
use evenkeel_door::{Charge, Place};
use evenkeel_kinds::json::Json;
use evenkeel_pki::secret;
use http::Method;
use http::header::{AsHeaderName, COOKIE, HOST, ORIGIN};
use http::request::Parts;
use serde_json::json;

use crate::api::{self, Api};
use crate::fault::Fault;
use crate::{Body, Shared, login};

/// Two copies of the largest object, as a form encodes them.
const MOST_FORM_BYTES: usize = 12 << 20;
const MOST_FIELDS: usize = 1000;
const FORM_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Visit {
    pub(crate) shared: Arc<Shared>,
    pub(crate) api: Api,
    pub(crate) user: String,
    /// What a form must send back.
    pub(crate) proof: String,
    pub(crate) path: String,
    pub(crate) query: Fields,
    /// `Some` for a POST.
    pub(crate) form: Option<Fields>,
    /// The page is on screen already, so what is slow to find out may now be added.
    pub(crate) is_live: bool,
    /// For the form, on its connection.
    _charge: Option<Charge>,
}

/// Of a query or a form.
#[derive(Default)]
pub(crate) struct Fields(Vec<(String, String)>);

impl Fields {
    pub(crate) fn parse(text: &[u8]) -> Self {
        // A browser ends each line of a text area with CRLF.
        Self(
            form_urlencoded::parse(text)
                .take(MOST_FIELDS)
                .map(|(key, value)| (key.into(), value.replace("\r\n", "\n")))
                .collect(),
        )
    }

    pub(crate) fn of_query(head: &Parts) -> Self {
        Self::parse(head.uri.query().unwrap_or_default().as_bytes())
    }

    pub(crate) async fn read(body: Body, most_bytes: usize) -> Result<Self, Fault> {
        match tokio::time::timeout(FORM_TIME, api::read(body, most_bytes)).await {
            Ok(Ok(all)) => Ok(Self::parse(&all)),
            _ => Err(Fault::Input("The form is too large, or didn't arrive whole.".into())),
        }
    }

    /// As it was sent, or empty.
    pub(crate) fn raw(&self, name: &str) -> &str {
        self.0.iter().find(|it| it.0 == name).map_or("", |it| &it.1)
    }

    pub(crate) fn text(&self, name: &str) -> &str {
        self.raw(name).trim()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.0 == name)
    }
}

pub(crate) fn header(head: &Parts, name: impl AsHeaderName) -> &str {
    head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
}

pub(crate) fn host(head: &Parts) -> &str {
    head.uri.authority().map_or_else(|| header(head, HOST), |it| it.as_str())
}

pub(crate) fn cookie<'h>(head: &'h Parts, name: &str) -> Option<&'h str> {
    let mut all = head.headers.get_all(COOKIE).iter().flat_map(|it| it.as_bytes().split(|byte| *byte == b';'));
    let own = all.find_map(|it| it.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    str::from_utf8(own).ok().filter(|it| !it.is_empty())
}

/// For whatever acts. A sibling Route's pages are sent our cookies too, but can't forge this header.
pub(crate) fn check_origin(head: &Parts) -> Result<(), Fault> {
    if header(head, ORIGIN).strip_prefix("https://") == Some(host(head)) { Ok(()) } else { Err(Fault::Foreign) }
}

/// Another origin may link to a page. It may not load one, and so learn something from its size or its timing.
pub(crate) fn check_initiator(head: &Parts) -> Result<(), Fault> {
    let is_own = ["", "none", "same-origin"].contains(&header(head, "sec-fetch-site"));
    if is_own || header(head, "sec-fetch-dest") == "document" { Ok(()) } else { Err(Fault::Foreign) }
}

impl Visit {
    pub(crate) async fn begin(shared: Arc<Shared>, head: &Parts, body: Body) -> Result<Self, Fault> {
        let token = cookie(head, login::TOKEN_COOKIE).ok_or(Fault::LoggedOut)?;
        let api = Api::new(&shared.backend, head, Some(token));
        let review = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await?;
        let (user, proof) =
            (review["status"]["userInfo"]["username"].text().into(), secret::digest(&format!("form\n{token}")));
        let bytes = hyper::body::Body::size_hint(&body).upper().and_then(|bytes| bytes.try_into().ok());
        let place = head.extensions.get::<Place>().filter(|_| head.method == Method::POST);
        // It is held twice, as it came and as its fields.
        let _charge = place.map(|place| place.charge(2 * bytes.unwrap_or(MOST_FORM_BYTES).min(MOST_FORM_BYTES)));
        let form = match head.method {
            Method::GET | Method::HEAD => None,
            Method::POST => {
                check_origin(head)?;
                let form = Fields::read(body, MOST_FORM_BYTES).await?;
                Some(secret::same(form.text("csrf"), &proof).then_some(form).ok_or(Fault::Foreign)?)
            }
            _ => return Err(Fault::NoPage),
        };
        Ok(Self {
            shared,
            api,
            user,
            proof,
            path: head.uri.path().into(),
            query: Fields::of_query(head),
            form,
            is_live: false,
            _charge,
        })
    }
}
