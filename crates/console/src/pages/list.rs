//! The kinds, and the objects of any one.

use std::collections::BTreeMap;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use maud::{Markup, html};
use serde_json::Value;

use super::{Outcome, Reply, live, still};
use crate::api::TABLE;
use crate::fault::Fault;
use crate::resource::{self, Resource, home, page_named};
use crate::view::parts::{empty, heading, plain};
use crate::view::table;
use crate::visit::{Visit, escaped};

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const PAGE: usize = 500;
/// A search reads this many pages at most, and then offers to go on.
const MOST_SEARCHED: usize = 10;

fn scope(namespace: &str) -> &str {
    if namespace.is_empty() { "The cluster" } else { namespace }
}

fn search(visit: &Visit, hint: &str) -> Markup {
    html! { form.search role="search" { input type="search" name="q" value=(visit.query.text("q")) placeholder=(hint) aria-label=(hint); } }
}

pub(super) async fn kinds(visit: &Visit, namespace: &str) -> Outcome {
    let (wanted, mut groups) = (visit.query.text("q").to_lowercase(), BTreeMap::<_, BTreeMap<_, _>>::new());
    let documents = [visit.api.get_as("/api", DISCOVERY).await?, visit.api.get_as("/apis", DISCOVERY).await?];
    for group in documents.iter().flat_map(|it| it["items"].items()) {
        for kind in group["versions"].items().iter().flat_map(|it| it["resources"].items()) {
            let name = format!("{}.{}", kind["resource"].text(), group.name()).trim_end_matches('.').to_owned();
            let fits =
                (namespace.is_empty() || kind["scope"] == "Namespaced") && kind["verbs"].texts().any(|it| it == "list");
            if fits && (name.contains(&wanted) || kind["shortNames"].texts().any(|it| it == wanted)) {
                let title = resource::title(kind["responseKind"]["kind"].text(), kind["resource"].text());
                groups.entry(group.name()).or_default().insert(name, title);
            }
        }
    }
    let body = html! {
        (heading(scope(namespace), "All kinds", search(visit, "Search kinds")))
        @if groups.is_empty() { (empty("No kind matches", html! {})) }
        div.index {
            @for (group, kinds) in &groups {
                section {
                    h2 { (if group.is_empty() { "core" } else { group }) }
                    @for (name, title) in kinds { a href={ (home(namespace)) "/" (escaped(name)) } { (title) } }
                }
            }
        }
    };
    still("All kinds", body)
}

/// The page of an object that is known by its kind, as an owner is.
pub(super) async fn find(visit: &Visit, namespace: &str) -> Outcome {
    let found = Resource::of_kind(&visit.api, visit.query.text("version"), visit.query.text("kind"))
        .await?
        .ok_or(Fault::NoPage)?;
    Ok(Reply::Go(page_named(&found.name, if found.is_namespaced { namespace } else { "" }, visit.query.text("name"))))
}

pub(super) fn link_to(namespace: &str, reference: &Value) -> Markup {
    let [version, kind, name] = ["apiVersion", "kind", "name"].map(|field| reference[field].text());
    html! { a href={ (home(namespace)) "/find?version=" (escaped(version)) "&kind=" (escaped(kind)) "&name=" (escaped(name)) } { (kind) " " (name) } }
}

pub(super) async fn show(visit: &Visit, namespace: &str, name: &str) -> Outcome {
    let (resource, wanted) = (Resource::named(&visit.api, name).await?, visit.query.text("q"));
    // With a `=`, it is a label selector.
    let (selector, text) = if wanted.contains('=') { (wanted, String::new()) } else { ("", wanted.to_lowercase()) };
    let path = format!("{}?labelSelector={}", resource.collection(namespace), escaped(selector));
    let fits = |row: &Value| {
        let texts = row["cells"].items().iter().map(plain).chain([row["object"].namespace().into()]);
        texts.into_iter().any(|it| it.to_lowercase().contains(&text))
    };
    let (mut rows, mut columns, mut next) = (Vec::new(), Value::Null, visit.query.text("after").to_owned());
    for _ in 0..MOST_SEARCHED {
        let mut page = visit.api.get_as(&format!("{path}&limit={PAGE}&continue={}", escaped(&next)), TABLE).await?;
        rows.extend(page["rows"].items_mut().iter_mut().filter(|row| fits(row)).map(Value::take));
        next = page["metadata"]["continue"].text().into();
        columns = Some(page.unset("columnDefinitions")).filter(|it| !it.is_blank()).unwrap_or(columns);
        if next.is_empty() || rows.len() >= PAGE {
            break;
        }
    }
    if name == "events" {
        rows.sort_by_key(|row| {
            std::cmp::Reverse(row["object"]["metadata"]["resourceVersion"].text().parse::<u64>().ok())
        });
    }
    let (title, add) =
        (resource.title(), if namespace.is_empty() { "/cluster/add".into() } else { home(namespace) + "/add/yaml" });
    let body = html! {
        (heading(scope(namespace), &title, html! { (search(visit, "Search, or label=value")) a.button href=(add) { "Create…" } }))
        @if !rows.is_empty() { (table::served(name, &columns, &rows, resource.is_namespaced && namespace.is_empty())) }
        @else if wanted.is_empty() { (empty(&format!("There are no {title}"), html! { p { "New ones appear here at once." } })) }
        @else { (empty("Nothing matches", html! { p { a href=(visit.path) { "Show all " (title) } } })) }
        @if !next.is_empty() { p { a.button href={ "?q=" (escaped(wanted)) "&after=" (escaped(&next)) } { "Next page" } } }
    };
    live(title, body, [path])
}
