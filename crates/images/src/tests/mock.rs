//! A registry on loopback, whose answers a test decides.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::fixtures::Blobs;
use crate::Reference;

#[derive(Clone, Debug, Default)]
pub(super) struct Request {
    pub(super) host: String,
    pub(super) path: String,
    pub(super) authorization: Option<String>,
}

/// A status, header lines and a body.
pub(super) type Reply = (u16, String, Vec<u8>);

pub(super) struct Mock {
    pub(super) host: String,
    pub(super) seen: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub(super) async fn start(
        tls: Option<TlsAcceptor>,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self { host: listener.local_addr().unwrap().to_string(), seen: Arc::default() };
        let seen = mock.seen.clone();
        let answer = move |request: Request| {
            seen.lock().push(request.clone());
            answer(&request)
        };
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                // A client that hangs up is no fault of the mock.
                let _ = match &tls {
                    Some(tls) => async { serve(tls.accept(stream).await?, &answer).await }.await,
                    None => serve(stream, &answer).await,
                };
            }
        });
        mock
    }

    pub(super) async fn serving(blobs: Blobs) -> Self {
        Self::start(None, move |request| content(&blobs, request)).await
    }

    pub(super) fn image(&self) -> Reference {
        format!("{}/team/app:1", self.host).parse().unwrap()
    }
}

pub(super) fn content(blobs: &Blobs, request: &Request) -> Reply {
    match blobs.0.get(request.path.rsplit('/').next().unwrap()) {
        Some(bytes) => (200, String::new(), bytes.clone()),
        None => (404, String::new(), Vec::new()),
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, answer: &impl Fn(Request) -> Reply) -> std::io::Result<()> {
    let (mut lines, mut request) = (BufReader::new(stream).lines(), Request::default());
    while let Some(line) = lines.next_line().await? {
        match line.split_once(' ') {
            Some(("GET" | "HEAD", rest)) => request.path = rest.trim_end_matches(" HTTP/1.1").into(),
            Some(("host:", host)) => request.host = host.into(),
            Some(("authorization:", value)) => request.authorization = Some(value.into()),
            Some(_) => {}
            None => break,
        }
    }
    let ((status, headers, body), mut stream) = (answer(request), lines.into_inner());
    let head = format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\nconnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.into_bytes(), body].concat()).await?;
    stream.shutdown().await
}
