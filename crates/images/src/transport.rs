//! HTTP for one pull: which connections are allowed, whom they trust, and where credentials may go.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Certificate, Client, Response, Url};
use tokio::sync::OnceCell;

use crate::reference::split_port;
use crate::{Error, Options};

const MAX_REDIRECTS: usize = 8;

pub(crate) struct Transport<'a> {
    options: &'a Options,
    registry: &'a str,
    /// Each is built on first use: loading the system's roots costs more than a whole pull from loopback.
    plain: OnceCell<Client>,
    tls: OnceCell<Client>,
}

impl<'a> Transport<'a> {
    pub(crate) fn new(options: &'a Options, registry: &'a str) -> Self {
        Self { options, registry, plain: OnceCell::new(), tls: OnceCell::new() }
    }

    /// Whether the registry may be spoken to without TLS. Giving one an authority of its own rules that out.
    pub(crate) fn allows_plain_http(&self) -> bool {
        is_loopback(split_port(self.registry).0) && !self.certificate_folders().any(|folder| folder.is_dir())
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
            let host = authority(&url);
            let mut request = self.client(&url).await?.get(url.clone()).header(ACCEPT, accept);
            if let Some(authorization) = authorization.filter(|_| url.origin() == origin) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().await.map_err(|cause| Error::transport(&host, cause))?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let location = response.headers().get(LOCATION).and_then(|value| url.join(value.to_str().ok()?).ok());
            url = location.ok_or(Error::Protocol { host, fault: "a redirect has no valid location" })?;
        }
        Err(Error::Protocol { host: self.registry.to_owned(), fault: "it redirects without end" })
    }

    async fn client(&self, url: &Url) -> Result<&Client, Error> {
        let builder = Client::builder()
            .user_agent(concat!("evenkeel/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .referer(false)
            .connect_timeout(self.options.idle_timeout)
            .read_timeout(self.options.idle_timeout);
        let local_registry = is_loopback(split_port(self.registry).0);
        let builder = if local_registry { builder.no_proxy() } else { builder };
        match url.scheme() {
            "https" => {
                let folders: Vec<PathBuf> = self.certificate_folders().collect();
                let build = move || builder.tls_certs_merge(authorities(&folders)?).build().map_err(Error::Tls);
                self.tls.get_or_try_init(|| async { tokio::task::spawn_blocking(build).await? }).await
            }
            "http" if local_registry && url.host_str().is_some_and(is_loopback) => {
                self.plain.get_or_try_init(|| async { builder.tls_certs_only([]).build().map_err(Error::Tls) }).await
            }
            scheme => Err(Error::Insecure { origin: format!("{scheme}://{}", authority(url)) }),
        }
    }

    fn certificate_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.options.certificate_folders.iter().map(|folder| folder.join(self.registry))
    }
}

/// The body, which may have at most `limit` bytes.
pub(crate) async fn read_body(mut response: Response, what: &'static str, limit: u64) -> Result<Vec<u8>, Error> {
    let (host, mut body) = (authority(response.url()), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(|cause| Error::transport(&host, cause))? {
        if (body.len() + chunk.len()) as u64 > limit {
            return Err(Error::TooLarge { what, limit });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub(crate) fn authority(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn authorities(folders: &[PathBuf]) -> Result<Vec<Certificate>, Error> {
    let mut found = Vec::new();
    for folder in folders.iter().filter(|folder| folder.is_dir()) {
        for entry in fs::read_dir(folder).map_err(Error::file("read", folder))? {
            let path = entry.map_err(Error::file("read", folder))?.path();
            if path.extension().is_some_and(|extension| extension == "crt") {
                let pem = fs::read(&path).map_err(Error::file("read", &path))?;
                let bundle = Certificate::from_pem_bundle(&pem).ok().filter(|bundle| !bundle.is_empty());
                found.extend(bundle.ok_or(Error::Authority(path))?);
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn plain_http_needs_loopback_at_both_ends() {
        let options = Options::default();
        let cases = [
            ("127.0.0.1:5000", "http://localhost:9000/", true),
            ("[::1]:5000", "http://[::1]:5000/", true),
            ("127.0.0.1:5000", "http://registry.example/", false),
            ("registry.example", "http://127.0.0.1/", false),
            ("localhost.example", "http://localhost.example/", false),
            ("127.0.0.1:5000", "file:///blob", false),
        ];
        for (registry, url, allowed) in cases {
            // Choosing a client sends nothing.
            let transport = Transport::new(&options, registry);
            assert_eq!(transport.client(&url.parse().unwrap()).await.is_ok(), allowed, "{registry} to {url}");
        }
    }
}
