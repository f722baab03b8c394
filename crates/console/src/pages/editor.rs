//! Editing an object as YAML.

use evenkeel_cluster::patch;
use evenkeel_kinds::json::Json;
use evenkeel_schema::codec::{read_yaml, write_yaml};
use http::{Method, StatusCode};
use maud::{Markup, html};
use serde_json::Value;

use super::object::Subject;
use super::{Outcome, Page, Reply, still};
use crate::api::JSON;
use crate::fault::Fault;
use crate::view::parts::{plain, proof};
use crate::view::table;
use crate::visit::Fields;

const MOST_DIFFERENCES: usize = 30;

fn to_yaml(object: &Value) -> Result<String, Fault> {
    write_yaml(object).map_err(|cause| Fault::Unreadable(cause.into()))
}

pub(super) fn read(text: &str) -> Result<Value, Fault> {
    let document =
        read_yaml(text.trim_start_matches('\u{feff}').as_bytes()).map_err(|cause| Fault::Input(cause.to_string()))?;
    match document.repetition() {
        Some(repetition) => Err(Fault::Input(format!("Each key may be given only once, but {repetition}."))),
        None => Ok(document.value),
    }
}

pub(super) fn area(text: &str, hint: &str) -> Markup {
    html! {
        div.editor {
            pre.gutter aria-hidden="true" {}
            // A browser drops the first line break of a text area.
            textarea name="yaml" aria-label="YAML" placeholder=(hint) wrap="off" spellcheck="false" autocapitalize="none" required { "\n" (text) }
        }
    }
}

/// `base` is the object that the text began as.
fn form(subject: &Subject, base: &Value, text: &str, above: Markup) -> Markup {
    let content = html! {
        (above)
        form method="post" {
            (proof(subject.visit))
            input type="hidden" name="base" value=(base);
            (area(text, ""))
            div.actions { button.primary { "Save" } a.button href={ (subject.page()) "/yaml" } { "Reload" } }
        }
    };
    subject.frame(html! {}, content)
}

pub(super) fn show(subject: &Subject) -> Outcome {
    let saved = html! { @if subject.visit.query.has("saved") { p.alert.good role="status" { "Saved." } } };
    still(subject.title(), form(subject, &subject.object, &to_yaml(&subject.object)?, saved))
}

/// Without what the server keeps changing by itself.
fn intent(object: &Value) -> Value {
    let mut own = object.clone();
    own.unset("status");
    if let Some(metadata) = own.get_mut("metadata") {
        ["resourceVersion", "generation"].iter().for_each(|field| drop(metadata.unset(field)));
    }
    own
}

pub(super) async fn save(subject: &Subject<'_>, fields: &Fields) -> Outcome {
    let (text, present) = (fields.raw("yaml"), &subject.object);
    let base = evenkeel_schema::codec::read_json(fields.raw("base").as_bytes()).map_err(|_| Fault::Foreign)?.value;
    let again = |status, base: &Value, text: &str, above| {
        Ok(Reply::Show(Page { status, title: subject.title(), body: form(subject, base, text, above), follows: None }))
    };
    let mut edited = match read(text) {
        Ok(edited) if edited["metadata"].is_object() => edited,
        outcome => {
            let fault = outcome.err().unwrap_or_else(|| Fault::Input("It must be an object with metadata.".into()));
            return again(fault.status(), &base, text, refusal(&fault, text));
        }
    };
    if intent(&base) != intent(present) {
        let mut joined = present.clone();
        evenkeel_schema::patch::merge(&mut joined, &patch::between(&intent(&base), &intent(&edited)));
        return again(
            StatusCode::CONFLICT,
            present,
            &to_yaml(&joined)?,
            conflict(&intent(&base), &intent(present), &joined),
        );
    }
    edited["metadata"].copy_from(&present["metadata"], "resourceVersion");
    // Not every kind's status is safe from an update, and this one's may have moved on.
    if edited["status"] == base["status"] {
        edited.copy_from(present, "status");
    }
    match subject
        .visit
        .api
        .send(Method::PUT, &format!("{}?fieldValidation=Strict", subject.path()), JSON, &edited)
        .await
    {
        Ok(_) => Ok(Reply::Go(subject.page() + "/yaml?saved")),
        Err(Fault::LoggedOut) => Err(Fault::LoggedOut),
        Err(fault) => again(fault.status(), &base, text, refusal(&fault, text)),
    }
}

fn refusal(fault: &Fault, text: &str) -> Markup {
    let (said, mut fields) = (fault.to_string(), fault.fields());
    fields.extend(
        said.split("unknown field \"").skip(1).filter_map(|it| Some((it.split_once('"')?.0, "There is no such field"))),
    );
    html! {
        div.alert role="alert" {
            p.title { "It wasn't saved" }
            @if fields.is_empty() { p { (said) } }
            ul {
                @for (field, why) in fields {
                    @let line = line_of(text, field);
                    li { button.link type="button" data-line=(line) { "Line " (line) } ", " code { (field) } ": " (why) }
                }
            }
        }
    }
}

fn conflict(base: &Value, present: &Value, joined: &Value) -> Markup {
    let mut all = Vec::new();
    differences(String::new(), [base, present, joined], &mut all);
    let rows = html! { @for (path, values) in all { tr { td { code { (path) } } @for value in values { td.long { (plain(value)) } } } } };
    html! {
        div.alert role="alert" {
            p.title { "It has changed since you opened it, and wasn't saved" }
            p { "The text below is the present object with your changes. Check it, then save again." }
            (table::of(&["Field", "It was", "It is now", "Below"], rows))
        }
    }
}

/// Where the first two differ.
fn differences<'v>(path: String, values: [&'v Value; 3], all: &mut Vec<(String, [&'v Value; 3])>) {
    match (values[0], values[1]) {
        (old, new) if old == new || all.len() >= MOST_DIFFERENCES => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                differences(format!("{path}.{key}").trim_start_matches('.').into(), values.map(|it| &it[key]), all);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).for_each(|index| differences(format!("{path}[{index}]"), values.map(|it| &it[index]), all));
        }
        _ => all.push((path, values)),
    }
}

/// The line, from 1, of a field such as `spec.ports[1].name` in YAML of the block style, or else of what holds it.
fn line_of(text: &str, field: &str) -> usize {
    // Each dash and each key, with its line and its depth. A dash may stand in the column of its list's key.
    let mut marks = Vec::new();
    for (number, line) in
        text.lines().enumerate().filter(|(_, it)| !it.trim().is_empty() && !it.trim_start().starts_with('#'))
    {
        let mut rest = line.trim_start();
        while let Some(item) = rest.strip_prefix("- ") {
            marks.push((number + 1, 2 * (line.len() - rest.len()) + 1, "-"));
            rest = item.trim_start();
        }
        marks.push((
            number + 1,
            2 * (line.len() - rest.len()),
            rest.split(':').next().unwrap_or_default().trim_matches(['"', '\'']),
        ));
    }
    let (mut within, mut line) = (&marks[..], 1);
    for step in field.split(['.', '[']).map(|it| it.trim_end_matches(']')) {
        let (name, index) = step.parse().map_or((step, 0), |index| ("-", index));
        let depth = within.first().map_or(0, |it| it.1);
        let Some((place, _)) = within.iter().enumerate().filter(|(_, it)| (it.1, it.2) == (depth, name)).nth(index)
        else {
            break;
        };
        (line, within) = (within[place].0, &within[place + 1..]);
        within = &within[..within.iter().position(|it| it.1 <= depth).unwrap_or(within.len())];
    }
    line
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_found_on_its_line() {
        let text = "name: a\nspec:\n  # ports\n  ports:\n  - name: b\n    port: 1\n  - port: 2\n\n    name: c\n  list:\n    - x\n    - y\n";
        for (field, line) in [
            ("name", 1),
            ("spec.ports[0].port", 6),
            ("spec.ports[1].name", 9),
            ("spec.ports[1].absent", 7),
            ("spec.list[1]", 12),
            ("spec.name", 2),
            ("", 1),
        ] {
            assert_eq!(line_of(text, field), line, "{field}");
        }
    }

    #[test]
    fn what_is_saved_unedited_is_the_same() {
        let awkward = [
            "yes",
            "on",
            "y",
            "n",
            "~",
            "null",
            "0644",
            "089",
            "1e3",
            "0x1f",
            "1_000",
            "1.0",
            ".inf",
            "12:30",
            "2030-01-01",
            "",
            " ",
            " a",
            "a ",
            "a\n",
            "a\n\n",
            "\na",
            " a\nb",
            "a\r\nb",
            "a \nb",
            "a\tb",
            "- a",
            "a: b",
            "a #b",
            "<<",
            "=",
            "*a",
            "\u{85}",
            "\u{feff}a",
            &"long words ".repeat(30),
            &"x".repeat(300),
        ];
        for text in awkward {
            let object = json!({"data": {text: text}, "list": [text, [], {}, 1.5, null]});
            let shown = to_yaml(&object).unwrap();
            assert_eq!(read(&shown.replace("\r\n", "\n").replace('\r', "\n")).unwrap(), object, "{shown}");
        }
    }
}
