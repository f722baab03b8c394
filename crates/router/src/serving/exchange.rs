//! One request: finding its Route, getting it to a pod, and bringing the answer back.

use std::sync::Arc;

use evenkeel_cluster::routes::Insecure;
use evenkeel_door::Lingering;
use http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE, HOST, LOCATION, STRICT_TRANSPORT_SECURITY, UPGRADE};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;

use super::body::{Download, Progress, Upload};
use super::{Visit, headers, tunnel};
use crate::endpoint::Lease;
use crate::fault::{self, Fault};
use crate::routing::{Site, Wish};

/// How many pods may fail to take a request, and how many tries it gets in all, with pooled connections that had died.
pub(super) const MOST_ENDPOINTS: usize = 3;
const MOST_TRIES: usize = 8;
/// For the headers that the router adds.
const ROOM: usize = 6;

pub(super) async fn answer(visit: &Arc<Visit>, request: Request<Incoming>) -> Response<Download> {
    let version = request.version();
    let mut response = relay(visit, request).await.unwrap_or_else(refusal);
    let is_last = visit.front.closing.is_cancelled() && response.status() != StatusCode::SWITCHING_PROTOCOLS;
    if is_last && version != Version::HTTP_2 {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn refusal(fault: Fault) -> Response<Download> {
    let ((status, code), mut response) =
        (fault.status_and_code(), Response::new(Download::Own(Some(fault.page().into()))));
    *response.status_mut() = status;
    response.headers_mut().insert(fault::HEADER, HeaderValue::from_static(code));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn relay(visit: &Arc<Visit>, request: Request<Incoming>) -> Result<Response<Download>, Fault> {
    let (mut head, body) = Lingering::wrap(request, &visit.place, 1).into_parts();
    let (authority, site) = locate(visit, &head)?;
    if !visit.is_secure && site.insecure == Insecure::Redirect {
        return redirect(&authority, &head.uri, visit.front.ports[1]);
    }
    let upgrade = headers::upgrade(&head).and_then(|it| Some((it, head.extensions.remove::<OnUpgrade>()?)));
    let token = site.cookie.as_ref().and_then(|cookie| headers::cookie(&head.headers, &cookie.name));
    let needs_http2 = if upgrade.is_some() { Some(false) } else { headers::is_grpc(&head).then_some(true) };
    let target = prepare(visit, &site, &mut head, authority)?;
    upgrade.iter().for_each(|(protocol, _)| headers::switch_to(&mut head.headers, protocol.clone()));

    let progress = Progress::begin(visit, site.settings.timeout);
    let errand = Errand { visit, site: &site, progress: &progress, target, token: token.as_deref(), needs_http2 };
    let (mut response, lease) = errand.deliver(Request::from_parts(head, Upload::new(body, &progress))).await?;
    progress.note();

    let switched =
        response.headers().get(UPGRADE).filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS).cloned();
    let is_stuck = token.is_some_and(|token| token == lease.endpoint.token.as_bytes());
    finish(visit, &site, &mut response, (!is_stuck).then_some(&lease.endpoint.token));
    match (switched, upgrade) {
        (Some(protocol), Some((_, client))) => {
            headers::switch_to(response.headers_mut(), protocol);
            let pod = hyper::upgrade::on(&mut response);
            let tunnel = tunnel::switch(visit.clone(), site.settings.tunnel_timeout, client, pod, lease);
            visit.place.served_by(tokio::spawn(tunnel).abort_handle());
            Ok(response.map(|_| Download::Own(None)))
        }
        _ if response.status().is_informational() => Err(Fault::BadAnswer),
        _ => Ok(response.map(|body| Download::Relayed { body, progress, timer: None, _lease: lease })),
    }
}

fn locate(visit: &Visit, head: &Parts) -> Result<(HeaderValue, Arc<Site>), Fault> {
    if head.method == Method::CONNECT {
        return Err(Fault::Connect);
    }
    let authority = headers::authority(head)?;
    let site = visit.front.table.find(&headers::host(&authority)?, head.uri.path(), visit.is_secure)?;
    if site.allows(visit.client) { Ok((authority, site)) } else { Err(Fault::NotAllowed) }
}

/// A client that named no port came by the usual one, perhaps through a balancer, and is sent to the usual one.
fn redirect(authority: &HeaderValue, uri: &Uri, https_port: u16) -> Result<Response<Download>, Fault> {
    let has_port = https_port != 443 && authority.as_bytes().contains(&b':');
    let port = if has_port { format!(":{https_port}") } else { String::new() };
    let location =
        format!("https://{}{port}{}", headers::host(authority)?, uri.path_and_query().map_or("/", |it| it.as_str()));
    let response = Response::builder().status(StatusCode::FOUND).header(LOCATION, location);
    response.header(CACHE_CONTROL, "no-cache").body(Download::Own(None)).map_err(|_| Fault::Malformed)
}

/// The host and the path that the pod is asked for.
struct Target {
    authority: HeaderValue,
    path: PathAndQuery,
}

fn prepare(visit: &Visit, site: &Site, head: &mut Parts, authority: HeaderValue) -> Result<Target, Fault> {
    let path = match (site.rewrite(head.uri.path()), head.uri.query()) {
        (Some(path), Some(query)) => format!("{path}?{query}").try_into().ok(),
        (Some(path), None) => path.try_into().ok(),
        (None, _) => head.uri.path_and_query().cloned(),
    };
    headers::clean_request(head);
    head.headers.try_reserve(ROOM + site.request_edits.len()).map_err(|_| Fault::HeadTooLarge)?;
    visit.origin.tell(head, &authority, site.settings.forwarded);
    headers::edit(&mut head.headers, &site.request_edits);
    let own = site.request_edits.iter().find(|(name, _)| name == HOST).and_then(|(_, value)| value.clone());
    Ok(Target { authority: own.unwrap_or(authority), path: path.ok_or(Fault::Malformed)? })
}

/// With a `token`, the client is given a cookie.
fn finish(visit: &Visit, site: &Site, response: &mut Response<Incoming>, token: Option<&String>) {
    *response.version_mut() = Version::HTTP_11;
    let own = response.headers_mut();
    headers::end_hop(own);
    if let Some(token) = token {
        headers::stick(own, site, token);
    }
    if let Some(hsts) = site.hsts.as_ref().filter(|_| visit.is_secure) {
        own.insert(STRICT_TRANSPORT_SECURITY, hsts.clone());
    }
    headers::edit(own, &site.response_edits);
}

struct Errand<'a> {
    visit: &'a Visit,
    site: &'a Site,
    progress: &'a Progress,
    target: Target,
    token: Option<&'a [u8]>,
    /// Unless that is for the endpoint to say.
    needs_http2: Option<bool>,
}

impl Errand<'_> {
    /// Tries again what no pod has seen. Of what one may have seen, only a request that can do no harm twice is tried
    /// again, and only if a pooled connection ended under it, as happens when a pod closes an idle one.
    async fn deliver(&self, mut request: Request<Upload>) -> Result<(Response<Incoming>, Lease), Fault> {
        let (mut avoided, mut fault) = (Vec::new(), Fault::NoEndpoints);
        for _ in 0..MOST_TRIES {
            let wish =
                Wish { balance: self.site.balance(), client: self.visit.client, token: self.token, avoided: &avoided };
            let lease = (avoided.len() < MOST_ENDPOINTS).then(|| self.site.backends.lease(&wish)).flatten();
            let mut lease = lease.ok_or(fault)?;
            let http2 = self.needs_http2.unwrap_or(lease.endpoint.way.is_http2);
            let pooled = lease.endpoint.reuse(http2);
            let is_pooled = pooled.is_some();
            let connected = match pooled {
                Some(sender) => Ok(sender),
                None => Box::pin(lease.endpoint.connect(http2)).await.inspect(|_| self.progress.note()),
            };
            let mut sender = match connected {
                Ok(sender) => sender,
                Err(cause) => {
                    avoided.push(lease.endpoint.way.address);
                    fault = cause;
                    continue;
                }
            };
            self.address(&mut request, http2, lease.endpoint.way.tls.is_some())?;
            let is_harmless = request.method().is_safe() && request.body().is_end_stream();
            let spare = (is_pooled && is_harmless).then(|| (request.method().clone(), request.headers().clone()));
            let outcome = tokio::select! {
                biased;
                outcome = sender.send(request) => outcome,
                () = self.progress.deadline.passed() => return Err(self.progress.blame()),
            };
            let mut error = match outcome {
                Ok(response) => {
                    lease.used = Some(sender);
                    return Ok((response, lease));
                }
                Err(error) => error,
            };
            fault = if error.error().is_user() { Fault::Malformed } else { Fault::BadAnswer };
            request = error.take_message().or(spare.filter(|_| !error.error().is_parse()).map(again)).ok_or(fault)?;
        }
        Err(fault)
    }

    fn address(&self, request: &mut Request<Upload>, http2: bool, is_secure: bool) -> Result<(), Fault> {
        let Target { authority, path } = &self.target;
        if http2 {
            let uri = Uri::builder().scheme(if is_secure { "https" } else { "http" }).authority(authority.as_bytes());
            *request.uri_mut() = uri.path_and_query(path.clone()).build().map_err(|_| Fault::BadHost)?;
            request.headers_mut().remove(HOST);
        } else {
            *request.uri_mut() = path.clone().into();
            request.headers_mut().insert(HOST, authority.clone());
        }
        *request.version_mut() = if http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        Ok(())
    }
}

fn again((method, headers): (Method, http::HeaderMap)) -> Request<Upload> {
    let mut request = Request::default();
    *request.method_mut() = method;
    *request.headers_mut() = headers;
    request
}
