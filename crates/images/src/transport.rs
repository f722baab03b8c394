//! HTTP to one registry: which connections are allowed, whom they trust, and where credentials may go.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Certificate, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::reach::{Near, is_loopback, nearness};
use crate::reference::{DOCKER_HUB, split_port};
use crate::{Client, Error, Reach, Reference};

const MAX_REDIRECTS: usize = 8;
const PROXY_VARIABLES: [&str; 6] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

pub(crate) struct Transport {
    pub(crate) client: Client,
    registry: String,
    is_insecure: bool,
    /// The registry's `/v2/`.
    pub(crate) base: Url,
    /// By origin. Each is built on first use: loading the system's roots costs more than a whole pull from loopback.
    connections: Mutex<HashMap<String, reqwest::Client>>,
}

impl Transport {
    /// Finds out whether the registry speaks TLS, where it need not.
    pub(crate) async fn open(client: &Client, image: &Reference, is_lax: bool) -> Result<Arc<Self>, Error> {
        let host = if image.registry() == DOCKER_HUB { "registry-1.docker.io" } else { image.registry() };
        let url = |scheme| {
            Url::parse(&format!("{scheme}://{host}/v2/"))
                .map_err(|_| Error::Protocol { host: host.to_owned(), fault: "its name is not a valid host" })
        };
        let mut this = Self {
            client: client.clone(),
            registry: image.registry().to_owned(),
            is_insecure: is_lax || client.policy.is_insecure(image),
            base: url("https")?,
            connections: Mutex::default(),
        };
        let is_plain = if this.is_local() && !this.has_authority() {
            match this.get(url("http")?, "*/*", None).await {
                // TLS servers answer plain HTTP with 400, or hang up.
                Ok(response) => response.status() != StatusCode::BAD_REQUEST,
                Err(error @ (Error::TimedOut { .. } | Error::Near { .. })) => return Err(error),
                Err(_) => false,
            }
        } else {
            this.is_insecure && matches!(this.get(url("https")?, "*/*", None).await, Err(Error::Unreachable { .. }))
        };
        if is_plain {
            this.base = url("http")?;
        }
        Ok(Arc::new(this))
    }

    /// Follows redirects. `authorization` goes to the origin of `url` and to no other.
    pub(crate) async fn get(
        &self,
        mut url: Url,
        accept: &'static str,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response, Error> {
        let origin = url.origin();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.request(Method::GET, &url, authorization.filter(|_| url.origin() == origin)).await?;
            let response = self.send(request.header(ACCEPT, accept), &url).await?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            url = location(&response)?;
        }
        Err(Error::Protocol { host: self.registry.clone(), fault: "it redirects without end" })
    }

    pub(crate) async fn request(
        &self,
        method: Method,
        url: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<RequestBuilder, Error> {
        let request = self.connection(url).await?.request(method, url.clone());
        let request =
            if self.client.hops > 0 { request.header(Client::HOPS, u16::from(self.client.hops)) } else { request };
        Ok(authorization.into_iter().fold(request, |request, value| request.header(AUTHORIZATION, value)))
    }

    /// For a request whose answer must begin soon.
    pub(crate) async fn send(&self, request: RequestBuilder, url: &Url) -> Result<Response, Error> {
        let sent = timeout(self.client.idle_timeout, request.send()).await;
        sent.map_err(|_| Error::TimedOut { host: authority(url) })?.map_err(|it| Error::transport(&authority(url), it))
    }

    async fn connection(&self, url: &Url) -> Result<reqwest::Client, Error> {
        let (mut connections, origin) = (self.connections.lock().await, url.origin().ascii_serialization());
        if let Some(known) = connections.get(&origin) {
            return Ok(known.clone());
        }
        let is_plain = match url.scheme() {
            "https" => false,
            "http" if self.is_insecure || (self.is_local() && url.host_str().is_some_and(is_loopback)) => true,
            scheme => return Err(Error::Insecure { origin: format!("{scheme}://{}", authority(url)) }),
        };
        let builder = reqwest::Client::builder()
            .user_agent(concat!("evenkeel/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .referer(false)
            .http1_only()
            .connect_timeout(self.client.idle_timeout);
        let builder = if self.is_local() { builder.no_proxy() } else { builder };
        let built = match self.client.policy.own_for(&authority(url)) {
            Some(own) => {
                let builder = builder.no_proxy().resolve(split_port(&own.name).0, (own.address, 0).into());
                builder.tls_certs_only(bundle(own.authority.as_bytes(), &own.name)?).build().map_err(Error::Tls)?
            }
            None => self.trusting(self.guarded(builder, url).await?, is_plain).await?,
        };
        connections.insert(origin, built.clone());
        Ok(built)
    }

    async fn trusting(&self, builder: ClientBuilder, is_plain: bool) -> Result<reqwest::Client, Error> {
        if is_plain || self.is_insecure {
            return builder.tls_certs_only([]).tls_danger_accept_invalid_certs(true).build().map_err(Error::Tls);
        }
        let configured = self.client.policy.authorities.get(&self.registry);
        let mut all = configured.map(|pem| bundle(pem.as_bytes(), &self.registry)).transpose()?.unwrap_or_default();
        let folders: Vec<PathBuf> = self.certificate_folders().collect();
        let build = move || {
            all.extend(authorities(&folders)?);
            builder.tls_certs_merge(all).build().map_err(Error::Tls)
        };
        tokio::task::spawn_blocking(build).await?
    }

    /// Judges the host's addresses and holds the connection to them, so that a second look-up can't give others.
    async fn guarded(&self, builder: ClientBuilder, url: &Url) -> Result<ClientBuilder, Error> {
        let Client { reach, policy, idle_timeout, .. } = &self.client;
        if *reach == Reach::Anywhere {
            return Ok(builder);
        }
        let (host, named) = (url.host_str().unwrap_or_default(), authority(url));
        let lookup = timeout(*idle_timeout, tokio::net::lookup_host((host.trim_matches(['[', ']']), 0))).await;
        let addresses: Vec<SocketAddr> = match lookup.unwrap_or_else(|late| Err(late.into())) {
            Ok(found) => found.collect(),
            // Only the proxy may know outside names.
            Err(_) if PROXY_VARIABLES.iter().any(|it| std::env::var_os(it).is_some()) => Vec::new(),
            Err(cause) => return Err(Error::Lookup { host: named, cause }),
        };
        let is_vouched = self.is_local() && (*reach == Reach::Vouched || policy.lists(&self.registry));
        for near in addresses.iter().filter_map(|address| nearness(address.ip())) {
            if near == Near::LinkLocal || !(is_vouched || policy.lists(&named)) {
                return Err(Error::Near { host: named, is_loopback: near == Near::Loopback });
            }
        }
        Ok(builder.resolve_to_addrs(host, &addresses))
    }

    fn is_local(&self) -> bool {
        is_loopback(split_port(&self.registry).0)
    }

    fn has_authority(&self) -> bool {
        self.client.policy.authorities.contains_key(&self.registry) || self.certificate_folders().any(|it| it.is_dir())
    }

    fn certificate_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.client.certificate_folders.iter().map(|folder| folder.join(&self.registry))
    }
}

pub(crate) fn location(response: &Response) -> Result<Url, Error> {
    let found = response.headers().get(LOCATION).and_then(|value| response.url().join(value.to_str().ok()?).ok());
    found.ok_or_else(|| Error::Protocol { host: authority(response.url()), fault: "an answer has no valid location" })
}

pub(crate) fn authority(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

fn bundle(pem: &[u8], origin: &str) -> Result<Vec<Certificate>, Error> {
    let found = Certificate::from_pem_bundle(pem).ok().filter(|bundle| !bundle.is_empty());
    found.ok_or_else(|| Error::Authority(origin.to_owned()))
}

fn authorities(folders: &[PathBuf]) -> Result<Vec<Certificate>, Error> {
    let mut found = Vec::new();
    for folder in folders.iter().filter(|folder| folder.is_dir()) {
        for entry in fs::read_dir(folder).map_err(Error::file("read", folder))? {
            let path = entry.map_err(Error::file("read", folder))?.path();
            if path.extension().is_some_and(|extension| extension == "crt") {
                found.extend(bundle(&fs::read(&path).map_err(Error::file("read", &path))?, &path.to_string_lossy())?);
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;

    /// Choosing a connection sends nothing.
    async fn may_connect(reach: Reach, registry: &str, url: &str) -> bool {
        let policy = Arc::new(Policy { allowed: vec!["127.0.0.1:7".into(), "a.example".into()], ..Policy::default() });
        let (client, url) = (Client { reach, policy, ..Client::default() }, url.parse::<Url>().unwrap());
        let (registry, base, connections) = (registry.into(), url.clone(), Mutex::default());
        Transport { client, registry, is_insecure: false, base, connections }.connection(&url).await.is_ok()
    }

    #[tokio::test]
    async fn plain_http_needs_loopback_at_both_ends() {
        let cases = [
            ("127.0.0.1:5000", "http://localhost:9000/", true),
            ("[::1]:5000", "http://[::1]:5000/", true),
            ("127.0.0.1:5000", "http://registry.example/", false),
            ("registry.example", "http://127.0.0.1/", false),
            ("localhost.example", "http://localhost.example/", false),
            ("127.0.0.1:5000", "file:///blob", false),
        ];
        for (registry, url, allowed) in cases {
            assert_eq!(may_connect(Reach::Anywhere, registry, url).await, allowed, "{registry} to {url}");
        }
    }

    #[tokio::test]
    async fn a_guarded_client_comes_near_only_where_it_is_told() {
        let cases = [
            (Reach::Listed, "127.0.0.1:7", "http://127.0.0.1:7/", true),
            (Reach::Listed, "127.0.0.1:8", "http://127.0.0.1:8/", false),
            (Reach::Listed, "localhost:8", "http://localhost:8/", false),
            (Reach::Listed, "a.example", "https://127.0.0.1:8/", false),
            (Reach::Listed, "2130706433:8", "https://2130706433:8/", false),
            (Reach::Vouched, "127.0.0.1:8", "http://127.0.0.1:8/", true),
            (Reach::Vouched, "a.example", "https://127.0.0.1:8/", false),
            (Reach::Vouched, "127.0.0.1:7", "https://[fe80::7]/", false),
        ];
        for (reach, registry, url, allowed) in cases {
            assert_eq!(may_connect(reach, registry, url).await, allowed, "{reach:?}: {registry} to {url}");
        }
    }
}
