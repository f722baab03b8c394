//! From a request to the code that answers it.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::openshift::console::CALLBACK;
use http::request::Parts;
use http::{Method, StatusCode};

use crate::fault::Fault;
use crate::pages::{self, Reply, logs, terminal};
use crate::view::{layout, parts};
use crate::visit::{Visit, check_initiator, header};
use crate::{Body, Request, Response, Shared, assets, live, login, respond};

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(25);
/// How the console's own script says what it wants: `live`, `log` or `form`.
const WISH: &str = "x-console";

pub(crate) async fn answer(shared: Arc<Shared>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let (path, is_head) = (head.uri.path().to_owned(), head.method == Method::HEAD);
    if path.starts_with("/oauth/") || path.starts_with("/oauth2callback/") {
        return respond::confine((shared.backend)(Request::from_parts(head, body)).await);
    }
    let outcome = match (head.method == Method::POST, path.as_str()) {
        (false, "/healthz") => Ok(respond::with(StatusCode::OK, respond::TEXT, respond::body("ok"))),
        (false, _) if let Some((edition, name)) = path.strip_prefix("/assets/").and_then(|it| it.split_once('/')) => {
            assets::answer(edition, name).ok_or(Fault::NoPage)
        }
        (false, CALLBACK) => login::finish(&shared, &head).await,
        (false, "/auth/logged-out") => Ok(login::logged_out()),
        (false, "/auth/link") => Ok(login::offer_link(&head)),
        (true, "/auth/link") => login::use_link(&shared, &head, body).await,
        _ => guarded(shared, &mut head, body).await,
    };
    let is_navigation = head.method == Method::GET && header(&head, WISH).is_empty() && !terminal::is_asked_for(&head);
    let outcome = outcome.or_else(|fault| {
        if is_navigation && matches!(fault, Fault::LoggedOut) { login::begin(&head) } else { Err(fault) }
    });
    let response = respond::confine(outcome.unwrap_or_else(|fault| {
        let content = maud::html! { (parts::failure(&fault)) p { a.button href="/" { "Go to the console" } } };
        respond::html(fault.status(), layout::alone("Evenkeel", content))
    }));
    // Over HTTP/2, hyper would send the body.
    if is_head { response.map(|_| Body::default()) } else { response }
}

async fn guarded(shared: Arc<Shared>, head: &mut Parts, body: Body) -> Result<Response, Fault> {
    check_initiator(head)?;
    let visit = Visit::begin(shared, head, body).await?;
    match (header(head, WISH), visit.form.is_some()) {
        (_, true) if visit.path == "/auth/logout" => return login::log_out(&visit, head).await,
        ("live", false) => return live::page(visit),
        ("log", false) => return logs::follow(visit),
        (_, false) if terminal::is_asked_for(head) => return terminal::connect(&visit, head).await,
        _ => {}
    }
    if visit.form.is_none() {
        return show(visit).await;
    }
    // A form is carried out in a task of its own, so that a browser that leaves can't stop it halfway.
    tokio::spawn(show(visit)).await.map_err(|cause| Fault::Unreadable(cause.into()))?
}

async fn show(visit: Visit) -> Result<Response, Fault> {
    let page = match pages::answer(&visit).await {
        Ok(Reply::Go(path)) => return Ok(respond::redirect(&path)),
        Ok(Reply::Show(page)) => page,
        Err(Fault::LoggedOut) => return Err(Fault::LoggedOut),
        Err(fault) => pages::failed(&fault),
    };
    Ok(respond::html(page.status, layout::document(&visit, &page).await?))
}
