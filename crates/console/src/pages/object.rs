//! One object of any kind, with its views.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use maud::{Markup, html};
use serde_json::Value;

use super::{Outcome, actions, details, editor, live, logs, terminal};
use crate::fault::Fault;
use crate::resource::{Resource, collection, home, page_of};
use crate::view::parts::{Tone, ago, badge, empty, heading, tabs};
use crate::view::table;
use crate::visit::{Visit, escaped};

pub(super) struct Subject<'v> {
    pub(super) visit: &'v Visit,
    pub(super) resource: Resource,
    pub(super) object: Value,
}

pub(super) async fn answer(visit: &Visit, namespace: &str, resource: &str, name: &str, view: &str) -> Outcome {
    let resource = Resource::named(&visit.api, resource).await?;
    let mut object = visit.api.get(&resource.item(namespace, name)).await?;
    object["metadata"].unset("managedFields");
    let subject = Subject { visit, resource, object };
    match (view, &visit.form) {
        ("", None) => details::show(&subject).await,
        ("events", None) => events(&subject).await,
        ("yaml", None) => editor::show(&subject),
        ("yaml", Some(form)) => editor::save(&subject, form).await,
        ("logs", None) if logs::has_any(&subject.resource.name) => logs::show(&subject),
        ("terminal", None) if subject.is("pods") => terminal::show(&subject).await,
        ("delete", None) => actions::confirm_deletion(&subject),
        (action, Some(form)) => actions::carry_out(&subject, action, form).await,
        _ => Err(Fault::NoPage),
    }
}

impl Subject<'_> {
    pub(super) fn is(&self, resource: &str) -> bool {
        self.resource.name == resource
    }

    /// In the API.
    pub(super) fn path(&self) -> String {
        self.resource.item(self.object.namespace(), self.object.name())
    }

    /// In the console.
    pub(super) fn page(&self) -> String {
        page_of(&self.resource.name, &self.object)
    }

    pub(super) fn list_page(&self) -> String {
        format!("{}/{}", home(self.object.namespace()), escaped(&self.resource.name))
    }

    pub(super) fn title(&self) -> String {
        format!("{} {}", self.resource.kind, self.object.name())
    }

    /// The collection, narrowed to this object.
    pub(super) fn watch_path(&self) -> String {
        format!("{}?fieldSelector={}", self.resource.collection(self.object.namespace()), self.named("metadata"))
    }

    fn named(&self, holder: &str) -> String {
        escaped(&format!(
            "{holder}.name={}",
            self.object.name().replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
        ))
    }

    pub(super) fn frame(&self, buttons: Markup, content: Markup) -> Markup {
        let views = [
            ("", "Details", true),
            ("/logs", "Logs", logs::has_any(&self.resource.name)),
            ("/terminal", "Terminal", self.is("pods")),
            ("/events", "Events", !self.is("events")),
            ("/yaml", "YAML", true),
        ];
        let views =
            Vec::from_iter(views.into_iter().filter(|it| it.2).map(|(step, name, _)| (self.page() + step, name)));
        let above = html! {
            a href=(self.list_page()) { (self.resource.title()) }
            @if self.object.is_deleted() { " " (badge(Tone::Busy, "Being deleted")) }
        };
        html! { (heading(above, self.object.name(), buttons)) (tabs(self.visit, &views)) (content) }
    }
}

async fn events(subject: &Subject<'_>) -> Outcome {
    let kind = escaped(&format!(",involvedObject.kind={}", subject.resource.kind));
    let path = format!(
        "{}?fieldSelector={}{kind}",
        collection("events", subject.object.namespace()),
        subject.named("involvedObject")
    );
    let mut all = subject.visit.api.list(&path).await?;
    fn last(event: &Value) -> &Value {
        [&event["lastTimestamp"], &event["eventTime"]]
            .into_iter()
            .find(|it| it.is_string())
            .unwrap_or(&event["metadata"]["creationTimestamp"])
    }
    all.sort_by(|one, other| (last(other).text(), other.name()).cmp(&(last(one).text(), one.name())));
    let rows = html! {
        @for event in &all {
            tr {
                td { (ago(last(event))) @if event["count"].int() > 1 { small { " ×" (event["count"].int()) } } }
                td { (badge(Tone::of(event["type"].text()), event["reason"].text())) } td.long { (event["message"].text()) }
            }
        }
    };
    let content = match all.is_empty() {
        true => empty("There are no events", html! { p { "They are kept for three hours." } }),
        false => table::of(&["When", "Reason", "Message"], rows),
    };
    live(subject.title(), subject.frame(html! {}, content), [path])
}
