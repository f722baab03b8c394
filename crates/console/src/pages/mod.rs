//! The pages, by their paths. A form is posted to the page that shows it, or to a step below.

mod actions;
mod add;
mod details;
pub(crate) mod drain;
mod editor;
mod list;
pub(crate) mod logs;
mod network;
mod nodes;
mod object;
mod overview;
mod projects;
pub(crate) mod terminal;
mod topology;
mod upgrade;

use futures::FutureExt;
use http::StatusCode;
use maud::{Markup, html};
use percent_encoding::percent_decode_str;

use crate::fault::Fault;
use crate::route::TIME_LIMIT;
use crate::view::parts;
use crate::visit::Visit;

pub(crate) struct Page {
    pub(crate) status: StatusCode,
    pub(crate) title: String,
    pub(crate) body: Markup,
    /// For a live page, the API's collections whose changes it shows at once.
    pub(crate) follows: Option<Vec<String>>,
}

pub(crate) enum Reply {
    Show(Page),
    /// After a form.
    Go(String),
}

type Outcome = Result<Reply, Fault>;

fn still(title: impl Into<String>, body: Markup) -> Outcome {
    Ok(Reply::Show(Page { status: StatusCode::OK, title: title.into(), body, follows: None }))
}

fn live(title: impl Into<String>, body: Markup, follows: impl Into<Vec<String>>) -> Outcome {
    Ok(Reply::Show(Page { status: StatusCode::OK, title: title.into(), body, follows: Some(follows.into()) }))
}

pub(crate) fn failed(fault: &Fault) -> Page {
    let body = html! { (parts::failure(fault)) p { a href="/" { "Back to the overview" } } };
    Page { status: fault.status(), title: fault.title().into(), body, follows: None }
}

fn steps(path: &str) -> Vec<String> {
    path.split('/').filter(|it| !it.is_empty()).map(|it| percent_decode_str(it).decode_utf8_lossy().into()).collect()
}

pub(crate) async fn answer(visit: &Visit) -> Outcome {
    let steps = steps(&visit.path);
    let steps = Vec::from_iter(steps.iter().map(String::as_str));
    let page = match (&steps[..], &visit.form) {
        ([], None) => overview::show(visit).boxed(),
        (["projects"], None) => projects::show(visit).boxed(),
        (["projects"], Some(form)) => projects::create(visit, form).boxed(),
        (["projects", project], None) => topology::show(visit, project).boxed(),
        (["projects", project, "add", way @ ..], _) => add::answer(visit, project, way).boxed(),
        (["projects", project, rest @ ..], _) => within(visit, project, rest).boxed(),
        (["cluster", "add"], _) => add::manifests::answer(visit, "").boxed(),
        (["cluster", rest @ ..], _) => within(visit, "", rest).boxed(),
        (["admin", "nodes"], None) => nodes::show(visit).boxed(),
        (["admin", "nodes", node, "drain"], _) => drain::answer(visit, node).boxed(),
        (["admin", "nodes", node, step @ ("cordon" | "uncordon")], Some(_)) => {
            nodes::cordon(visit, node, *step == "cordon").boxed()
        }
        (["admin", "network"], None) => network::show(visit).boxed(),
        (["admin", "upgrade"], None) => upgrade::show(visit).boxed(),
        (["admin", "upgrade"], Some(form)) => upgrade::request(visit, form).boxed(),
        _ => return Err(Fault::NoPage),
    };
    tokio::time::timeout(TIME_LIMIT, page).await.map_err(|_| Fault::Busy("The API didn't answer in time."))?
}

/// A project, or the cluster if that is empty.
async fn within(visit: &Visit, namespace: &str, steps: &[&str]) -> Outcome {
    match (steps, &visit.form) {
        (["kinds"], None) => list::kinds(visit, namespace).await,
        (["find"], None) => list::find(visit, namespace).await,
        ([resource], None) => list::show(visit, namespace, resource).await,
        ([resource, name], None) => object::answer(visit, namespace, resource, name, "").await,
        ([resource, name, view], _) => object::answer(visit, namespace, resource, name, view).await,
        _ => Err(Fault::NoPage),
    }
}
