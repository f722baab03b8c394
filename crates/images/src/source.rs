//! Reading from one repository of a registry.

use std::sync::Arc;

use reqwest::header::IF_NONE_MATCH;
use reqwest::{Method, Response, StatusCode};

use crate::keyring::Credential;
use crate::manifest::{self, ACCEPT, MAX_DOCUMENT, MAX_NESTING};
use crate::session::Session;
use crate::transport::Transport;
use crate::{Digest, Download, Error, Listing, Reference};

/// A registry sends this header with the manifests that a node must not share among its pods unasked. Its value
/// tells the repository from any earlier one of the same name.
pub const PRIVATE: &str = "evenkeel-private";

/// One repository, as one identity sees it. Cheap to clone.
#[derive(Clone)]
pub struct Source {
    pub(crate) session: Arc<Session>,
    asked: Reference,
}

/// An image for this machine, without its layers.
#[derive(Clone)]
pub struct Found {
    /// What the name led to: the manifest, or an index above it.
    pub digest: Digest,
    pub manifest: Listing,
    pub configuration: Vec<u8>,
    /// The value of [`PRIVATE`].
    pub(crate) owner: Option<String>,
}

impl Source {
    pub(crate) fn new(
        transport: Arc<Transport>,
        asked: &Reference,
        name: &Reference,
        credential: Option<Credential>,
        actions: &'static str,
    ) -> Self {
        Self { session: Arc::new(Session::new(transport, name, credential, actions)), asked: asked.clone() }
    }

    /// The name that was asked for, though this may be its mirror.
    pub fn asked(&self) -> &Reference {
        &self.asked
    }

    /// What the name leads to.
    pub async fn top(&self) -> Result<Listing, Error> {
        Ok(self.fetch(self.asked.digest()).await?.0)
    }

    pub async fn listing(&self, digest: &Digest) -> Result<Listing, Error> {
        Ok(self.fetch(Some(digest)).await?.0)
    }

    /// Follows indexes down to this machine's image.
    pub async fn find(&self) -> Result<Found, Error> {
        let (top, owner) = self.fetch(self.asked.digest()).await?;
        let digest = top.digest.clone();
        let manifest = self.descend(top).await?;
        Ok(Found { digest, configuration: self.configuration(&manifest).await?, manifest, owner })
    }

    /// This machine's manifest below an index, or else the manifest itself.
    pub async fn descend(&self, mut listing: Listing) -> Result<Listing, Error> {
        for _ in 0..=MAX_NESTING {
            if listing.config.is_some() {
                return Ok(listing);
            }
            listing = self.listing(&manifest::choose(&listing.manifests)?.digest).await?;
        }
        Err(Error::TooLarge { what: "nesting of indexes", limit: MAX_NESTING })
    }

    /// Empty for an index.
    pub async fn configuration(&self, manifest: &Listing) -> Result<Vec<u8>, Error> {
        let Some(config) = &manifest.config else { return Ok(Vec::new()) };
        let json = self.blob(&config.digest).await?.whole("configuration's size", MAX_DOCUMENT).await?;
        config.digest.verify(&json).map(|()| json)
    }

    /// The caller verifies what it reads.
    pub async fn blob(&self, digest: &Digest) -> Result<Download, Error> {
        Ok(self.session.download(self.get("blob", &format!("blobs/{digest}"), "*/*").await?))
    }

    /// As many as the registry gives in one answer.
    pub async fn tags(&self) -> Result<Vec<String>, Error> {
        #[derive(serde::Deserialize)]
        struct List {
            tags: Option<Vec<String>>,
        }
        let body = self.session.download(self.get("repository", "tags/list", "application/json").await?);
        let list: List = manifest::parse("list of tags", &body.whole("list of tags", MAX_DOCUMENT).await?)?;
        Ok(list.tags.unwrap_or_default())
    }

    /// Fails unless this identity may have the manifest. A registry that is told that we have it needn't fetch it.
    pub async fn admits(&self, digest: &Digest) -> Result<(), Error> {
        let (session, url) = (&*self.session, &self.session.url(&format!("manifests/{digest}")));
        session.transport.client.policy.check_blocked(&self.asked.pinned(digest))?;
        let send = |authorization: Option<_>| async move {
            let request = session.transport.request(Method::GET, url, authorization.as_ref()).await?;
            session.transport.send(request.header(IF_NONE_MATCH, format!("\"{digest}\"")), url).await
        };
        match session.exchange(url, send).await? {
            response if response.status() == StatusCode::NOT_MODIFIED => Ok(()),
            response if response.status() == StatusCode::NOT_FOUND => Err(self.not_found("image")),
            response => session.require_success(response).await.map(drop),
        }
    }

    fn not_found(&self, what: &'static str) -> Error {
        Error::NotFound { what, name: self.session.name.to_string() }
    }

    /// Also gives the value of [`PRIVATE`].
    async fn fetch(&self, digest: Option<&Digest>) -> Result<(Listing, Option<String>), Error> {
        let version = digest.map_or_else(|| self.session.name.version(), Digest::to_string);
        let response = self.get("image", &format!("manifests/{version}"), ACCEPT).await?;
        let owner = response.headers().get(PRIVATE).map(|it| it.as_bytes().escape_ascii().to_string());
        let bytes = self.session.download(response).whole("manifest's size", MAX_DOCUMENT).await?;
        let listing = Listing::parse(bytes, digest)?;
        self.session.transport.client.policy.check_blocked(&self.asked.pinned(&listing.digest))?;
        Ok((listing, owner))
    }

    async fn get(&self, what: &'static str, path: &str, accept: &'static str) -> Result<Response, Error> {
        let (session, url) = (&*self.session, &self.session.url(path));
        let send = |authorization: Option<_>| async move {
            session.transport.get(url.clone(), accept, authorization.as_ref()).await
        };
        match session.exchange(url, send).await? {
            response if response.status() == StatusCode::NOT_FOUND => Err(self.not_found(what)),
            response => session.require_success(response).await,
        }
    }
}
