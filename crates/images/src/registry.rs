//! The distribution protocol, for one repository and one identity.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode, Url};
use serde::Deserialize;

use crate::challenge::Challenge;
use crate::keyring::Credential;
use crate::manifest::{self, ACCEPT, MAX_DOCUMENT};
use crate::reference::DOCKER_HUB;
use crate::transport::{Transport, authority, read_body};
use crate::{Digest, Error, Reference};

const MAX_SMALL_BODY: u64 = 256 << 10;

/// The registry's `/v2/`. One on loopback gets plain HTTP if it answers that.
pub(crate) async fn locate(transport: &Transport<'_>, image: &Reference) -> Result<Url, Error> {
    let host = if image.registry() == DOCKER_HUB { "registry-1.docker.io" } else { image.registry() };
    let url = |scheme| {
        Url::parse(&format!("{scheme}://{host}/v2/"))
            .map_err(|_| Error::Protocol { host: host.to_owned(), fault: "its name is not a valid host" })
    };
    if transport.allows_plain_http() {
        match transport.get(url("http")?, "*/*", None).await {
            // TLS servers answer plain HTTP with 400, or hang up.
            Ok(response) if response.status() != StatusCode::BAD_REQUEST => return url("http"),
            Err(error @ Error::TimedOut { .. }) => return Err(error),
            _ => {}
        }
    }
    url("https")
}

pub(crate) struct Repository<'a> {
    transport: &'a Transport<'a>,
    base: &'a Url,
    image: &'a Reference,
    credential: Option<&'a Credential>,
    authorization: parking_lot::Mutex<Option<HeaderValue>>,
}

impl<'a> Repository<'a> {
    pub(crate) fn new(
        transport: &'a Transport<'a>,
        base: &'a Url,
        image: &'a Reference,
        credential: Option<&'a Credential>,
    ) -> Self {
        Self { transport, base, image, credential, authorization: Default::default() }
    }

    /// A manifest or an index, by tag or digest. The caller verifies it.
    pub(crate) async fn manifest(&self, version: &str) -> Result<Vec<u8>, Error> {
        read_body(self.get("manifest", version, ACCEPT).await?, "manifest's size", MAX_DOCUMENT).await
    }

    /// The caller verifies what it reads.
    pub(crate) async fn blob(&self, digest: &Digest) -> Result<Response, Error> {
        self.get("blob", &digest.to_string(), "*/*").await
    }

    async fn get(&self, kind: &str, version: &str, accept: &'static str) -> Result<Response, Error> {
        let mut url = self.base.clone();
        url.set_path(&format!("/v2/{}/{kind}s/{version}", self.image.repository()));
        let authorization = self.authorization.lock().clone();
        let mut response = self.transport.get(url.clone(), accept, authorization.as_ref()).await?;
        // Any request may be challenged, since tokens expire. Only the registry itself may ask, not a redirect's target.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin() {
            let authorization = self.answer(&response).await?;
            *self.authorization.lock() = Some(authorization.clone());
            response = self.transport.get(url, accept, Some(&authorization)).await?;
        }
        if response.status() == StatusCode::NOT_FOUND {
            let separator = if version.contains(':') { '@' } else { ':' };
            let name = format!("{}/{}{separator}{version}", self.host(), self.image.repository());
            return Err(Error::NotFound { what: if kind == "manifest" { "image" } else { "blob" }, name });
        }
        self.require_success(response).await
    }

    async fn answer(&self, response: &Response) -> Result<HeaderValue, Error> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE);
        let challenge = headers.iter().find_map(|header| Challenge::parse(header.to_str().ok()?));
        let basic = self.credential.map(|Credential { user, password }| STANDARD.encode(format!("{user}:{password}")));
        let basic = basic.map(|encoded| self.header("Basic", &encoded)).transpose()?;
        match challenge {
            Some(Challenge::Bearer { realm, service }) => self.token(&realm, service.as_deref(), basic.as_ref()).await,
            Some(Challenge::Basic) => basic.ok_or_else(|| self.denied()),
            None => Err(self.denied()),
        }
    }

    async fn token(
        &self,
        realm: &str,
        service: Option<&str>,
        basic: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Error> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let mut url = Url::parse(realm).map_err(|_| self.fault("its token service has no valid URL"))?;
        url.query_pairs_mut()
            .extend_pairs(service.map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.image.repository()));
        let response = self.require_success(self.transport.get(url, "application/json", basic).await?).await?;
        let body = read_body(response, "token's size", MAX_SMALL_BODY).await?;
        let grant = serde_json::from_slice::<Grant>(&body).ok();
        let token = grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        self.header("Bearer", &token.ok_or_else(|| self.fault("its token service gave no token"))?)
    }

    async fn require_success(&self, response: Response) -> Result<Response, Error> {
        let (status, host) = (response.status(), authority(response.url()));
        match status {
            StatusCode::OK => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.denied()),
            _ => {
                let body = read_body(response, "error's size", MAX_SMALL_BODY).await.unwrap_or_default();
                let body: serde_json::Value = manifest::parse("error", &body).unwrap_or_default();
                let message = body.pointer("/errors/0/message").and_then(|text| text.as_str()).unwrap_or_default();
                let detail = message.chars().filter(|c| !c.is_control()).take(300).collect();
                Err(Error::Status { host, status, detail })
            }
        }
    }

    fn header(&self, scheme: &str, secret: &str) -> Result<HeaderValue, Error> {
        let mut value = HeaderValue::try_from(format!("{scheme} {secret}"))
            .map_err(|_| self.fault("its token doesn't fit in a header"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    fn denied(&self) -> Error {
        let (host, repository) = (self.host(), self.image.repository().to_owned());
        match self.credential {
            Some(_) => Error::CredentialsRefused { host, repository },
            None => Error::CredentialsRequired { host, repository },
        }
    }

    fn fault(&self, fault: &'static str) -> Error {
        Error::Protocol { host: self.host(), fault }
    }

    fn host(&self) -> String {
        self.image.registry().to_owned()
    }
}
