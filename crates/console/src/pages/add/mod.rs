//! Adding something to a project.

mod application;
mod catalog;
pub(super) mod manifests;
mod parameters;

use evenkeel_kinds::object::Object;
use maud::{Markup, html};
use serde_json::Value;

use super::{Outcome, Reply, still};
use crate::fault::Fault;
use crate::resource::home;
use crate::view::parts::{heading, tabs};
use crate::visit::{Visit, escaped};

pub(super) async fn answer(visit: &Visit, project: &str, way: &[&str]) -> Outcome {
    match (way, &visit.form) {
        ([], None) => page(visit, project, application::image_form(visit)),
        ([], Some(form)) => application::from_image(visit, project, form).await,
        (["git"], None) => page(visit, project, application::git_form(visit).await?),
        (["git"], Some(form)) => application::from_git(visit, project, form).await,
        (["yaml"], _) => manifests::answer(visit, project).await,
        (["catalog"], None) => page(visit, project, catalog::offers(visit, project).await?),
        (["catalog", scope, class], _) => catalog::order(visit, project, *scope == "cluster", class).await,
        _ => Err(Fault::NoPage),
    }
}

fn page(visit: &Visit, project: &str, content: Markup) -> Outcome {
    let ways = [("", "An image"), ("/git", "Git"), ("/catalog", "The catalog"), ("/yaml", "YAML")];
    let ways = ways.map(|(step, name)| (format!("{}/add{step}", home(project)), name));
    let body = html! {
        @if project.is_empty() { (heading("The cluster", "Create from YAML", html! {})) }
        @else { (heading(project, "Add", html! {})) (tabs(visit, &ways)) }
        (content)
    };
    still("Add", body)
}

/// Makes them all or none, and returns them. Each comes with its collection's path.
async fn create_all(visit: &Visit, all: &[(String, Value)]) -> Result<Vec<Value>, Fault> {
    let mut made = Vec::new();
    for (path, object) in all {
        match visit.api.create(&format!("{path}?fieldValidation=Strict"), object).await {
            Ok(object) => made.push(object),
            Err(fault) => {
                for ((path, _), object) in all.iter().zip(&made).rev() {
                    let undone = visit
                        .api
                        .delete(&format!("{path}/{}", escaped(object.name())), object["metadata"]["uid"].as_str())
                        .await;
                    if let Err(cause) = undone {
                        return Err(Fault::Input(format!(
                            "{fault} {} and what came before it stay: {cause}",
                            object.name()
                        )));
                    }
                }
                return Err(if all.len() > 1 { fault.about(object) } else { fault });
            }
        }
    }
    Ok(made)
}

fn done(project: &str) -> Outcome {
    Ok(Reply::Go(home(project)))
}
