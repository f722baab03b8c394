//! The body of a registry's answer.

use std::time::Duration;

use bytes::Bytes;
use futures::Stream;
use reqwest::Response;

use crate::Error;
use crate::transport::authority;

pub struct Download {
    response: Response,
    patience: Duration,
}

impl Download {
    pub(crate) fn new(response: Response, patience: Duration) -> Self {
        Self { response, patience }
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes, Error>> + Send {
        futures::stream::try_unfold(self, |mut this| async { Ok(this.next().await?.map(|chunk| (chunk, this))) })
    }

    pub(crate) fn host(&self) -> String {
        authority(self.response.url())
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let read = tokio::time::timeout(self.patience, self.response.chunk()).await;
        read.map_err(|_| Error::TimedOut { host: self.host() })?.map_err(|cause| Error::transport(&self.host(), cause))
    }

    /// All of it, which may be at most `limit` bytes.
    pub(crate) async fn whole(mut self, what: &'static str, limit: u64) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next().await? {
            if (body.len() + chunk.len()) as u64 > limit {
                return Err(Error::TooLarge { what, limit });
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}
