//! From a request to the code that answers it.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_evidence::health;
use evenkeel_kinds::openshift::{build, deployment_config, template};
use evenkeel_kinds::{Subresource, devices};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Method;
use http::request::Parts;

use crate::access::{self, Action, Caller, Standing, Verb};
use crate::call::{Call, Notes};
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::http::{Body, Query, Request, Response, Target, respond};
use crate::operations::{self, Exchange};
use crate::server::Server;
use crate::{
    acknowledgements, aggregation, discovery, examination, images, keys, login, membership, operators, read, releases,
    servers, snapshot, special, write,
};

/// The longest that a request may take until its answer begins. Watches and streams go on after that.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// [`handle`], as the services of hyper and tower want it.
pub(crate) fn call(
    server: Arc<Server>,
    caller: Arc<Caller>,
    request: Request,
) -> BoxFuture<'static, Result<Response, Infallible>> {
    Box::pin(async move { Ok(handle(server, caller, request).await) })
}

/// Answers any request.
pub(crate) async fn handle(server: Arc<Server>, caller: Arc<Caller>, request: Request) -> Response {
    let (notes, is_head) =
        (Arc::new(Notes { term: caller.term.clone(), ..Notes::default() }), request.method() == Method::HEAD);
    let outcome = attempt(server.clone(), caller, request, notes.clone()).await;
    let mut response = outcome.unwrap_or_else(|failure| respond::failure(&failure));
    servers::mark_if_out_of_touch(&server, &mut response);
    respond::add_warnings(&mut response, &notes.warnings.lock());
    // Over HTTP/2, hyper would send the body.
    if is_head { response.map(|_| Body::default()) } else { response }
}

/// A panic fails only the request that caused it.
pub(crate) async fn attempt(
    server: Arc<Server>,
    caller: Arc<Caller>,
    request: Request,
    notes: Arc<Notes>,
) -> Result<Response, Failure> {
    let is_read = request.method() == Method::GET;
    let is_upload = request.uri().path().ends_with("/instantiatebinary");
    let limit = if is_upload { special::build::UPLOAD_TIME } else { TIME_LIMIT };
    let answering = async move {
        let mut exchange = Exchange::begin(&server, &caller, &request);
        let guarded = AssertUnwindSafe(answer(server.clone(), &mut exchange, request, notes.clone())).catch_unwind();
        let outcome = match tokio::time::timeout(limit, guarded).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(Failure::internal("the request met a bug; the server's log has the details")),
            Err(_) => Err(Failure::Timeout),
        };
        exchange.end(&notes, outcome)
    };
    // A write is a task of its own, so that a client that hangs up can't stop it halfway.
    match is_read {
        true => answering.await,
        false => tokio::spawn(answering).await.unwrap_or_else(|cause| Err(Failure::internal(cause))),
    }
}

async fn answer(
    server: Arc<Server>,
    exchange: &mut Exchange<'_>,
    request: Request,
    notes: Arc<Notes>,
) -> Result<Response, Failure> {
    let (mut parts, body) = request.into_parts();
    if server.store.is_shared() && !operations::is_own(parts.uri.path()) {
        servers::catch_up(&server).await?;
    }
    if login::serves(parts.uri.path()) {
        let address = exchange.admit_stranger().await?;
        return login::answer(&server, &parts, address, &notes, body).boxed().await;
    }
    let user = exchange.identify(&parts.headers)?;
    let query = Query::parse(parts.uri.query().unwrap_or_default());
    let Some(target) = Target::parse(parts.uri.path())? else {
        if let Some(step) = membership::Step::of(&parts) {
            // Each step has its own proof, which no role can replace.
            exchange.admit(&user, String::new()).await?;
            return membership::answer(&server, &user, step, body).await;
        }
        let method = parts.method.as_str().to_lowercase();
        exchange.admit(&user, access::authorize(&server, &user, &Action::on_url(&method, parts.uri.path()))?).await?;
        match (parts.uri.path(), &parts.method) {
            (evenkeel_acknowledge::PATH, method) => {
                return Box::pin(acknowledgements::answer(&server, &user, method, &query)).await;
            }
            (snapshot::PATH, &Method::POST) => return snapshot::answer(&server),
            (path, &Method::GET) if let Some(rest) = path.strip_prefix(releases::PATH) => {
                return releases::answer(&server, rest).boxed().await;
            }
            (keys::PATH, method) => return Box::pin(keys::answer(&server, method)).await,
            (health::PATH, &Method::POST) => return Box::pin(operators::answer(&server, &user, body)).await,
            (evenkeel_evidence::examination::PATH, &Method::POST) => {
                return Box::pin(examination::answer(&server, &user, &notes, body)).await;
            }
            _ => {}
        }
        if let Some(response) = operations::answer(&server, &parts, &query).await {
            return Ok(response);
        }
        return match server.remotes.for_path(parts.uri.path()) {
            Some(remote) => aggregation::forward(&server, &remote, &user, parts, body).await,
            None => discovery::answer(&server, &parts).await,
        };
    };
    let verb = Verb::of(&parts.method, &target, &query)?;
    exchange.aim(verb, &target);
    exchange.admit(&user, access::require_for(&server, &user, verb, &target, &query)?).await?;
    exchange.tie_to_login(|login| {
        let (server, headers) = (server.clone(), parts.headers.clone());
        Standing { server, login, headers, verb, target: target.clone(), query: query.clone() }
    });
    if let Some(remote) = server.remotes.for_path(parts.uri.path()) {
        return aggregation::forward(&server, &remote, &user, parts, body).await;
    }
    let headers = std::mem::take(&mut parts.headers);
    let (resource, subresource) = resolve(&server, verb, &target)?;
    let Target { namespace, name, .. } = target;
    let call = Call { server, user, resource, subresource, namespace, name, query, headers, notes, moves_tags: false };
    call.warn(call.resource.custom.as_ref().and_then(|custom| custom.warning.clone()));
    call.warn(call.resource.rules.deprecation().map(String::from));
    dispatch(&call, verb, parts, body).await
}

/// Finds the resource, and checks that it has this verb at this path.
fn resolve(server: &Server, verb: Verb, target: &Target) -> Result<(Arc<Resource>, Option<Subresource>), Failure> {
    let Target { group, version, plural, .. } = target;
    let empty = || devices::always_empty(group, version, plural).filter(|_| matches!(verb, Verb::List | Verb::Watch));
    let resource = server.catalog.find(group, version, plural).or_else(|| Some(Arc::new(Resource::new(empty()?))));
    let resource = resource.ok_or(Failure::NoSuchPath)?;
    let subresource = match target.subresource.as_str() {
        "" => None,
        name => Some(*resource.subresources.iter().find(|it| it.name() == name).ok_or(Failure::NoSuchPath)?),
    };
    let spans_namespaces = !resource.traits.cluster_scoped && target.namespace.is_empty();
    if (resource.traits.cluster_scoped && !target.namespace.is_empty())
        || (spans_namespaces && !target.name.is_empty())
        || (!target.rest.is_empty() && !matches!(subresource, Some(Subresource::Proxy | Subresource::Webhooks)))
    {
        return Err(Failure::NoSuchPath);
    }
    let fits_path = match verb {
        Verb::List | Verb::Watch => true,
        Verb::Create => !spans_namespaces && (target.name.is_empty() || subresource.is_some()),
        Verb::DeleteCollection => !spans_namespaces,
        Verb::Get | Verb::Update | Verb::Patch | Verb::Delete => !target.name.is_empty(),
    };
    if !fits_path || !subresource.map_or(resource.verbs(), Subresource::verbs).contains(&verb.name()) {
        return Err(Failure::MethodNotAllowed);
    }
    Ok((resource, subresource))
}

async fn dispatch(call: &Call, verb: Verb, mut parts: Parts, body: Body) -> Result<Response, Failure> {
    if let Some(handler) = special::openshift::Handler::of(call, verb) {
        return handler.answer(call, verb, body).boxed().await;
    }
    match (call.subresource, verb) {
        _ if images::serves(call, verb) => images::answer(call, verb, body).boxed().await,
        (Some(part), _) if call.resource.group == build::GROUP && call.resource.custom.is_none() => {
            special::build::answer(call, part, parts, body).boxed().await
        }
        (Some(Subresource::Instantiate), _) => Box::pin(special::rollout::instantiate(call, body)).await,
        (Some(Subresource::Rollback), _) => Box::pin(special::rollout::rollback(call, body)).await,
        (Some(Subresource::Log), _) if call.resource.group == deployment_config::GROUP => {
            Box::pin(special::rollout::log::read(call)).await
        }
        _ if &*call.resource.collection == template::PROCESSED => {
            Box::pin(special::template::process(call, body)).await
        }
        (Some(Subresource::Log), _) => Box::pin(special::streams::logs(call, parts.extensions.remove())).await,
        (Some(Subresource::Attach | Subresource::Exec), _) => {
            Box::pin(special::streams::command(call, parts.extensions.remove())).await
        }
        (Some(Subresource::PortForward), _) => {
            Box::pin(special::streams::forward_ports(call, parts.extensions.remove())).await
        }
        (Some(Subresource::Proxy), _) => Box::pin(special::proxy::answer(call, parts, body)).await,
        (Some(Subresource::Binding), _) => special::binding::create(call, body).await,
        (Some(Subresource::Eviction), _) => special::eviction::create(call, body).await,
        (_, Verb::Create) if &*call.resource.collection == "bindings" => special::binding::create(call, body).await,
        _ if call.resource.is_metrics() => Box::pin(special::usage::read(call)).await,
        _ if call.resource.traits.computed => special::component::read(call),
        (Some(Subresource::Token), _) => special::token::create(call, body).await,
        (Some(Subresource::Scale), Verb::Get) => special::scale::get(call).await,
        (Some(Subresource::Scale), _) => special::scale::update(call, verb, body).await,
        (_, Verb::Create) if call.resource.traits.review => special::review::create(call, body).await,
        (_, Verb::Create) => write::create(call, body).await,
        (_, Verb::Update | Verb::Patch) => write::update(call, verb, body).await,
        (_, Verb::Delete) => write::delete(call, body).await,
        (_, Verb::DeleteCollection) => write::delete_collection(call, body).await,
        (_, Verb::Get) => read::get(call).await,
        (_, Verb::List) => read::list(call).await,
        (_, Verb::Watch) => read::watch(call),
    }
}
