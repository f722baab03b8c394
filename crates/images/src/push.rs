//! Writing to one repository of a registry.

use std::path::Path;
use std::time::Duration;

use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, Response, StatusCode, Url};

use crate::transport::{authority, location};
use crate::{Descriptor, Digest, Error, Listing, Source};

/// For one blob.
const UPLOAD_TIME: Duration = Duration::from_secs(2 * 3600);

/// Where a blob is to be had.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    Bytes(&'a [u8]),
    File(&'a Path),
    Remote(&'a Source),
}

impl Source {
    /// Makes sure that the repository has the blob. Says whether it had to be sent.
    pub async fn put_blob(&self, blob: &Descriptor, content: Content<'_>) -> Result<bool, Error> {
        let (session, digest) = (&self.session, blob.digest.to_string());
        if self.has_blob(&blob.digest).await? {
            return Ok(false);
        }
        let Some(mut url) = self.begin_upload(&digest, content).await? else { return Ok(false) };
        url.query_pairs_mut().append_pair("digest", &digest);
        let body: Body = match content {
            Content::Bytes(bytes) => bytes.to_vec().into(),
            Content::File(path) => tokio::fs::File::open(path).await.map_err(Error::file("open", path))?.into(),
            Content::Remote(source) => Body::wrap_stream(source.blob(&blob.digest).await?.into_stream()),
        };
        let request = session.transport.request(Method::PUT, &url, session.authorization_for(&url).as_ref()).await?;
        let request = request.header(CONTENT_TYPE, "application/octet-stream").header(CONTENT_LENGTH, blob.size);
        let sent = request.body(body).timeout(UPLOAD_TIME).send().await;
        session.require_success(sent.map_err(|cause| Error::transport(&authority(&url), cause))?).await.map(|_| true)
    }

    pub(crate) async fn has_blob(&self, digest: &Digest) -> Result<bool, Error> {
        let status = self.plain(Method::HEAD, &self.session.url(&format!("blobs/{digest}")), None).await?.status();
        Ok(status.is_success() || status.is_redirection())
    }

    /// Gives a manifest, whose blobs are there, this source's tag.
    pub async fn put_manifest(&self, manifest: &Listing) -> Result<(), Error> {
        let url = self.session.url(&format!("manifests/{}", self.session.name.version()));
        self.session.require_success(self.plain(Method::PUT, &url, Some(manifest)).await?).await.map(drop)
    }

    /// Where to send the blob, unless the registry could take it from another of its repositories.
    async fn begin_upload(&self, digest: &str, content: Content<'_>) -> Result<Option<Url>, Error> {
        let url = self.session.url("blobs/uploads/");
        if let Content::Remote(other) = content
            && other.session.name.registry() == self.session.name.registry()
        {
            let mut url = url.clone();
            url.query_pairs_mut().append_pair("mount", digest).append_pair("from", other.session.name.repository());
            match self.plain(Method::POST, &url, None).await? {
                answer if answer.status() == StatusCode::CREATED => return Ok(None),
                answer if answer.status() == StatusCode::ACCEPTED => return location(&answer).map(Some),
                _ => {}
            }
        }
        location(&self.session.require_success(self.plain(Method::POST, &url, None).await?).await?).map(Some)
    }

    async fn plain(&self, method: Method, url: &Url, manifest: Option<&Listing>) -> Result<Response, Error> {
        let (transport, method) = (&self.session.transport, &method);
        let send = |authorization: Option<_>| async move {
            let request = transport.request(method.clone(), url, authorization.as_ref()).await?;
            let request = match manifest {
                Some(it) => request.header(CONTENT_TYPE, &it.media_type).body(it.bytes.clone()),
                None => request.header(CONTENT_LENGTH, 0),
            };
            transport.send(request, url).await
        };
        self.session.exchange(url, send).await
    }
}
