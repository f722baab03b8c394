//! Requests to one repository as one identity: answering challenges, and heeding rate limits.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode, Url};
use serde::Deserialize;

use crate::challenge::Challenge;
use crate::keyring::Credential;
use crate::transport::{Transport, authority};
use crate::{Digest, Download, Error, Reference, manifest, pauses};

const MAX_SMALL_BODY: u64 = 256 << 10;
/// A longer pause fails the request, and is remembered.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const WAITS: usize = 2;

pub(crate) struct Session {
    pub(crate) transport: Arc<Transport>,
    pub(crate) name: Reference,
    credential: Option<Credential>,
    /// As in a token's scope.
    actions: &'static str,
    authorization: parking_lot::Mutex<Option<HeaderValue>>,
}

impl Session {
    pub(crate) fn new(
        transport: Arc<Transport>,
        name: &Reference,
        credential: Option<Credential>,
        actions: &'static str,
    ) -> Self {
        Self { transport, name: name.clone(), credential, actions, authorization: Default::default() }
    }

    /// `path` is below the repository.
    pub(crate) fn url(&self, path: &str) -> Url {
        let mut url = self.transport.base.clone();
        url.set_path(&format!("/v2/{}/{path}", self.name.repository()));
        url
    }

    /// What the registry last accepted, if `url` is at the registry.
    pub(crate) fn authorization_for(&self, url: &Url) -> Option<HeaderValue> {
        self.authorization.lock().clone().filter(|_| self.is_registry(url))
    }

    /// Makes a request, and makes it again after a challenge or a short pause.
    pub(crate) async fn exchange<F>(
        &self,
        url: &Url,
        send: impl Fn(Option<HeaderValue>) -> F,
    ) -> Result<Response, Error>
    where
        F: Future<Output = Result<Response, Error>>,
    {
        if let Some(left) = self.transport.client.pauses.left(&self.account()) {
            return Err(Error::RateLimited(Some(left)));
        }
        let (mut waits, mut has_answered) = (0, false);
        loop {
            let response = send(self.authorization_for(url)).await?;
            // Any request may be challenged, since tokens expire. Only the registry may ask, not a redirect's target.
            if response.status() == StatusCode::UNAUTHORIZED && self.is_registry(response.url()) && !has_answered {
                let authorization = self.answer(&response).await?;
                (*self.authorization.lock(), has_answered) = (Some(authorization), true);
            } else if let Some(pause) = pause(&response).filter(|pause| *pause <= LONGEST_WAIT && waits < WAITS) {
                waits += 1;
                tokio::time::sleep(pause).await;
            } else {
                return Ok(response);
            }
        }
    }

    pub(crate) fn download(&self, response: Response) -> Download {
        Download::new(response, self.transport.client.idle_timeout)
    }

    pub(crate) async fn require_success(&self, response: Response) -> Result<Response, Error> {
        let (status, host, pause) = (response.status(), authority(response.url()), pause(&response));
        if let Some(pause) = pause.filter(|_| status == StatusCode::TOO_MANY_REQUESTS) {
            self.transport.client.pauses.begin(self.account(), pause);
        }
        match status {
            _ if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.denied(true)),
            StatusCode::TOO_MANY_REQUESTS => Err(Error::RateLimited(pause)),
            _ => {
                let body = self.download(response).whole("error's size", MAX_SMALL_BODY).await.unwrap_or_default();
                let body: serde_json::Value = manifest::parse("error", &body).unwrap_or_default();
                let message = body.pointer("/errors/0/message").and_then(|text| text.as_str()).unwrap_or_default();
                let detail = message.chars().filter(|c| !c.is_control()).take(300).collect();
                Err(Error::Status { host, status, detail })
            }
        }
    }

    async fn answer(&self, response: &Response) -> Result<HeaderValue, Error> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE);
        let challenge = headers.iter().find_map(|header| Challenge::parse(header.to_str().ok()?));
        let basic = self.credential.as_ref().map(|it| STANDARD.encode(format!("{}:{}", it.user, it.password)));
        let basic = basic.map(|encoded| self.header("Basic", &encoded)).transpose()?;
        match challenge {
            Some(Challenge::Bearer { realm, service }) => self.token(&realm, service.as_deref(), basic.as_ref()).await,
            Some(Challenge::Basic) => basic.ok_or_else(|| self.denied(true)),
            None => Err(self.denied(true)),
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
            .append_pair("scope", &format!("repository:{}:{}", self.name.repository(), self.actions));
        let response = self.transport.get(url, "application/json", basic).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            return Err(self.denied(false));
        }
        let body = self.download(self.require_success(response).await?).whole("token's size", MAX_SMALL_BODY).await?;
        let grant = serde_json::from_slice::<Grant>(&body).ok();
        let token = grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        self.header("Bearer", &token.ok_or_else(|| self.fault("its token service gave no token"))?)
    }

    fn header(&self, scheme: &str, secret: &str) -> Result<HeaderValue, Error> {
        let mut value = HeaderValue::try_from(format!("{scheme} {secret}"))
            .map_err(|_| self.fault("its token doesn't fit in a header"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    fn denied(&self, may_be_absent: bool) -> Error {
        match &self.credential {
            Some(credential) => Error::CredentialsRefused { origins: vec![credential.origin.clone()], may_be_absent },
            None => Error::CredentialsRequired,
        }
    }

    /// With the password, so that nobody can put another's account to rest.
    fn account(&self) -> String {
        let login = self.credential.as_ref().map(|it| (&it.user, &it.password));
        Digest::of(format!("{:?}", (self.name.registry(), login)).as_bytes()).to_string()
    }

    fn is_registry(&self, url: &Url) -> bool {
        url.origin() == self.transport.base.origin()
    }

    fn fault(&self, fault: &'static str) -> Error {
        Error::Protocol { host: self.name.registry().to_owned(), fault }
    }
}

fn pause(response: &Response) -> Option<Duration> {
    let is_busy = matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    pauses::parse(response.headers().get(RETRY_AFTER).filter(|_| is_busy)?.to_str().ok()?, jiff::Timestamp::now())
}
