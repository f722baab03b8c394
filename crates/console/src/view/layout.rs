//! What surrounds a page.

use maud::{DOCTYPE, Markup, html};
use percent_encoding::percent_decode_str;

use super::parts;
use crate::assets;
use crate::fault::Fault;
use crate::pages::Page;
use crate::resource::home;
use crate::visit::Visit;

const IN_A_PROJECT: [(&str, &str); 11] = [
    ("", "Topology"),
    ("/add", "Add"),
    ("/pods", "Pods"),
    ("/deployments.apps", "Deployments"),
    ("/services", "Services"),
    ("/routes.route.openshift.io", "Routes"),
    ("/builds.build.openshift.io", "Builds"),
    ("/serviceinstances.servicecatalog.k8s.io", "Service instances"),
    ("/secrets", "Secrets"),
    ("/events", "Events"),
    ("/kinds", "All kinds"),
];
const ADMINISTRATION: [(&str, &str); 4] = [
    ("/admin/nodes", "Nodes"),
    ("/admin/network", "Connectivity"),
    ("/admin/upgrade", "Upgrade"),
    ("/cluster/kinds", "All kinds"),
];

fn shell(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Evenkeel" }
                link rel="icon" href=(assets::url("icon.svg"));
                link rel="stylesheet" href=(assets::url("console.css"));
                // Not deferred, so that the theme is set before anything is drawn.
                script src=(assets::url("console.js")) {}
            }
            (body)
        }
    }
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src=(assets::url("icon.svg")) alt="" width="26" height="26"; "Evenkeel" } }
}

/// For somebody who hasn't logged in.
pub(crate) fn alone(title: &str, content: Markup) -> Markup {
    shell(title, html! { body.alone { main.card { (brand()) @if title != "Evenkeel" { h1 { (title) } } (content) } } })
}

pub(crate) async fn document(visit: &Visit, page: &Page) -> Result<Markup, Fault> {
    let administers = visit.api.may("list", "nodes", "").await?;
    let project = visit.path.strip_prefix("/projects/").and_then(|it| it.split('/').next()).filter(|it| !it.is_empty());
    let project = project.map(|it| percent_decode_str(it).decode_utf8_lossy());
    let link = |base: &str, (rest, name): (&str, &str)| {
        let path = format!("{base}{rest}");
        let is_below = !["", "/", "/projects"].contains(&rest) && visit.path.starts_with(&format!("{path}/"));
        html! { a href=(path) aria-current=[(visit.path == path || is_below).then_some("page")] { (name) } }
    };
    let body = html! {
        body {
            a.skip href="#content" { "Skip to the content" }
            header.bar {
                (brand())
                button.quiet.menu type="button" data-menu aria-expanded="false" aria-controls="places" { "Menu" }
                nav #places aria-label="Main" {
                    (link("", ("/", "Overview")))
                    (link("", ("/projects", "Projects")))
                    @if let Some(project) = &project {
                        h2.named { (project) }
                        @for place in IN_A_PROJECT { (link(&home(project), place)) }
                    }
                    @if administers {
                        h2 { "Administration" }
                        @for place in ADMINISTRATION { (link("", place)) }
                    }
                    footer {
                        span.user { (visit.user) }
                        button.quiet type="button" data-theme-switch { "Theme" }
                        form method="post" action="/auth/logout" { (parts::proof(visit)) button.quiet { "Log out" } }
                    }
                }
            }
            div.stage {
                p #connection.banner role="status" hidden {}
                div #notice {}
                main #content tabindex="-1" data-live[page.follows.is_some()] { (page.body) }
            }
        }
    };
    Ok(shell(&page.title, body))
}
