//! A shell in a container. The browser's WebSocket is handed to the API's `exec`.

use evenkeel_kinds::object::Object;
use http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::request::Parts;
use maud::html;

use super::object::Subject;
use super::{Outcome, logs, steps, still};
use crate::fault::Fault;
use crate::resource::item;
use crate::view::parts::empty;
use crate::visit::{Visit, check_origin, escaped, header};
use crate::{Body, Response, assets};

const SHELL: &str = "export TERM=xterm-256color; if command -v bash >/dev/null; then exec bash; else exec sh; fi";

pub(super) async fn show(subject: &Subject<'_>) -> Outcome {
    let (container, choice) = logs::containers(subject);
    let content = html! {
        // A browser doesn't tell a page why a WebSocket was refused.
        @if !subject.visit.api.may("create", "pods/exec", subject.object.namespace()).await? {
            (empty("You may not open a terminal here", html! { p { "It takes the role " code { "edit" } " in this project." } }))
        } @else if subject.object["status"]["phase"] != "Running" {
            (empty("The pod isn't running", html! { p { "A terminal needs a running container. " a href=(subject.page()) { "See why" } "." } }))
        } @else {
            form.toolbar data-choice {
                (choice)
                span #state.faint role="status" { "Connecting…" }
                button #reconnect type="button" hidden { "Reconnect" }
                small.far { "Shift+Tab leaves the terminal" }
            }
            div.screen.terminal data-terminal={ "?container=" (escaped(&container)) } {
                div.rows role="log" {}
                textarea aria-label="Terminal input" autocapitalize="none" autocomplete="off" spellcheck="false" {}
            }
            script src=(assets::url("terminal.js")) defer {}
        }
    };
    still(subject.title(), subject.frame(html! {}, content))
}

pub(crate) fn is_asked_for(head: &Parts) -> bool {
    header(head, UPGRADE).eq_ignore_ascii_case("websocket")
}

pub(crate) async fn connect(visit: &Visit, head: &mut Parts) -> Result<Response, Fault> {
    // Any page may open a WebSocket to any host, with that host's cookies.
    check_origin(head)?;
    let pod = match &steps(&visit.path)[..] {
        [_, project, resource, name, view] if resource == "pods" && view == "terminal" => item("pods", project, name),
        _ => return Err(Fault::NoPage),
    };
    let container = visit.query.text("container");
    let query = format!(
        "container={}&stdin=true&stdout=true&tty=true&command=sh&command=-c&command={}",
        escaped(container),
        escaped(SHELL)
    );
    let mut request = http::Request::get(format!("{pod}/exec?{query}")).body(Body::default())?;
    for name in [CONNECTION, UPGRADE, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION] {
        request.headers_mut().extend(head.headers.get(&name).map(|value| (name.clone(), value.clone())));
    }
    // They hold the means to take the connection over.
    *request.extensions_mut() = std::mem::take(&mut head.extensions);
    Ok(visit.api.pass(request).await)
}
