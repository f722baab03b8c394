//! The template service broker: it offers the Templates of the namespace `openshift`.
//!
//! It keeps no state of its own. A BrokerTemplateInstance records each instance, and owns the TemplateInstance and the Secret
//! of its parameters. Those are made as the user whom the call names, so with no other rights than theirs.

mod bindings;
mod call;
pub(crate) mod defaults;
mod fault;
mod guard;
mod instances;
mod offers;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_cluster::{Cluster, Pulse};
use evenkeel_kinds::openshift::hosted;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;

use self::fault::Fault;
use crate::protocol::{REQUEST_HEADER, VERSION_HEADER};

pub type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
type Answer = Result<(StatusCode, Value), Fault>;
type Order = (Request<Bytes>, oneshot::Sender<Answer>);

pub(crate) const SHARED_NAMESPACE: &str = "openshift";
const BASE: &str = "/brokers/template.openshift.io";
/// It has none of what later versions added.
const VERSION: &str = "2.11";
const BACKLOG: usize = 64;
const AT_ONCE: usize = 16;
const MOST_BYTES: usize = 1 << 20;
const TO_READ: Duration = Duration::from_secs(10);
const TO_ANSWER: Duration = Duration::from_secs(60);

/// Cheap to clone.
#[derive(Clone)]
pub struct TemplateBroker {
    cluster: Cluster,
    orders: mpsc::Sender<Order>,
    inbox: Arc<Mutex<mpsc::Receiver<Order>>>,
}

pub(crate) fn url() -> String {
    format!("https://{}{BASE}", hosted::TEMPLATE_BROKER.host())
}

impl TemplateBroker {
    pub fn new(cluster: Cluster) -> Self {
        let (orders, inbox) = mpsc::channel(BACKLOG);
        Self { cluster, orders, inbox: Arc::new(Mutex::new(inbox)) }
    }

    /// Does the work of all calls, until dropped. So that is bounded, and counts in the part's health.
    pub fn run(&self) -> BoxFuture<'static, ()> {
        let Self { cluster, inbox, .. } = self.clone();
        Box::pin(async move {
            let (mut inbox, cluster) = (inbox.lock().await, &cluster);
            let serve = |(request, mut reply): Order| async move {
                // A caller who has given up goes on to delete what was asked for, which must not be made after that.
                let pulse = Pulse::new("a call");
                tokio::select! {
                    biased;
                    () = reply.closed() => {}
                    answer = pulse.during(Box::pin(call::answer(cluster, request))) => drop(reply.send(answer)),
                }
            };
            stream::poll_fn(|context| inbox.poll_recv(context)).for_each_concurrent(AT_ONCE, serve).await;
        })
    }

    /// For a caller on the network.
    pub fn answer(&self, request: Request<Body>) -> BoxFuture<'static, Response<Body>> {
        let this = self.clone();
        Box::pin(async move {
            let identity = request.headers().get(REQUEST_HEADER).cloned();
            let mut response = render(this.admit(request).await);
            response.headers_mut().extend(identity.map(|it| (http::HeaderName::from_static(REQUEST_HEADER), it)));
            response.map(|bytes| Full::new(bytes).map_err(Into::into).boxed_unsync())
        })
    }

    /// For the catalog's controller, which needs no token.
    pub(crate) async fn answer_trusted(&self, request: Request<Bytes>) -> Response<Bytes> {
        render(self.order(request).await)
    }

    async fn admit(&self, request: Request<Body>) -> Answer {
        let (head, body) = request.into_parts();
        if head.uri.path() == "/healthz" {
            return Ok((StatusCode::OK, json!({})));
        }
        guard::check_caller(&self.cluster, &head).await?;
        let reading: BoxFuture<_> = Box::pin(Limited::new(body, MOST_BYTES).collect());
        match timeout(TO_READ, reading).await {
            Ok(Ok(body)) => self.order(Request::from_parts(head, body.to_bytes())).await,
            Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(Fault::TooLarge(MOST_BYTES)),
            _ => Err(Fault::Incomplete),
        }
    }

    async fn order(&self, request: Request<Bytes>) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.orders.try_send((request, reply)).map_err(|_| Fault::Busy)?;
        timeout(TO_ANSWER, answer).await.ok().and_then(Result::ok).unwrap_or(Err(Fault::Interrupted))
    }
}

fn render(answer: Answer) -> Response<Bytes> {
    let (status, body) = answer.unwrap_or_else(|fault| (fault.status(), fault.body()));
    let mut response = Response::new(body.to_string().into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
    match status {
        StatusCode::UNAUTHORIZED => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        StatusCode::TOO_MANY_REQUESTS => headers.insert(RETRY_AFTER, HeaderValue::from_static("1")),
        _ => None,
    };
    response
}
