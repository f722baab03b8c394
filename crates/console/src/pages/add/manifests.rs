//! Objects from YAML.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use maud::html;
use serde_json::Value;

use super::{create_all, done, page};
use crate::fault::Fault;
use crate::pages::{Outcome, Reply, editor};
use crate::resource::{Resource, page_of};
use crate::view::parts::proof;
use crate::visit::Visit;

const MOST_OBJECTS: usize = 200;

/// Each document's objects, with the line that it starts on.
fn objects(text: &str) -> Result<Vec<(usize, Value)>, Fault> {
    let documents = evenkeel_schema::codec::yaml_documents(text);
    let (mut all, too_many) = (Vec::new(), || Fault::Input(format!("There may be {MOST_OBJECTS} objects at most.")));
    if documents.len() > MOST_OBJECTS {
        return Err(too_many());
    }
    for (line, document) in documents {
        // Again in its place, so that a fault names the line that the visitor sees.
        let mut value = editor::read(document).or_else(|_| editor::read(&("\n".repeat(line - 1) + document)))?;
        let items = if value["kind"].text().ends_with("List") && value["items"].is_array() {
            value.unset("items")
        } else {
            vec![value].into()
        };
        all.extend(items.items().iter().map(|it| (line, it.clone())));
        if all.len() > MOST_OBJECTS {
            return Err(too_many());
        }
    }
    Ok(all)
}

pub(crate) async fn answer(visit: &Visit, project: &str) -> Outcome {
    let Some(form) = &visit.form else {
        let area = editor::area("", "Paste YAML or JSON. Separate several objects with ---");
        return page(
            visit,
            project,
            html! { form method="post" { (proof(visit)) (area) div.actions { button.primary { "Create" } } } },
        );
    };
    let (mut all, mut first) = (Vec::new(), None);
    for (line, object) in objects(form.raw("yaml"))? {
        let unusable = |why: &str| Fault::Input(format!("The object from line {line} on {why}."));
        let (version, kind) = (object["apiVersion"].text(), object["kind"].text());
        if version.is_empty() || kind.is_empty() {
            return Err(unusable("needs an apiVersion and a kind"));
        }
        let resource = Resource::of_kind(&visit.api, version, kind).await?;
        let resource =
            resource.ok_or_else(|| unusable(&format!("is a {kind} of {version}, which this cluster doesn't have")))?;
        let namespace = if object.namespace().is_empty() { project } else { object.namespace() };
        if resource.is_namespaced && (namespace.is_empty() || (namespace != project && !project.is_empty())) {
            return Err(unusable(if namespace.is_empty() {
                "needs a namespace"
            } else {
                "names another namespace than this project"
            }));
        }
        all.push((resource.collection(namespace), object));
        first.get_or_insert(resource.name);
    }
    let first = first.ok_or_else(|| Fault::Input("There is no object in it.".into()))?;
    match &create_all(visit, &all).await?[..] {
        [_, _, ..] if !project.is_empty() => done(project),
        made => Ok(Reply::Go(page_of(&first, made.first().unwrap_or_default()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let read = |text: &str| match objects(text) {
            Ok(all) => Vec::from_iter(all.iter().map(|(line, it)| format!("{}@{line}", it["kind"].text()))).join(" "),
            Err(fault) => fault.to_string(),
        };
        for (text, expected) in [
            ("\u{feff}---\r\nkind: A\r\n---\r\n\r\n# nothing\r\n--- # next\r\nkind: B\r\n---\r\n", "A@1 B@6"),
            ("kind: A\ntext: |\n  ---\n---x: 1", "A@1"),
            (r#"{"kind": "List", "items": [{"kind": "A"}, {"kind": "B"}]}"#, "A@1 B@1"),
            ("# only this", ""),
            ("kind: A\n...\nkind: B\n---\n\u{feff}kind: C\n\u{feff}---\nkind: D", "A@1 B@3 C@5 D@6"),
            ("kind: A\n---\nkind: B\nkind: C", "Each key may be given only once, but line 4 repeats a key."),
            (&"kind: List\nitems: []\n---\n".repeat(100_000), "There may be 200 objects at most."),
        ] {
            assert_eq!(read(text), expected);
        }
        assert!(read("kind: A\n---\nkind: B\n  wrong: [\n").contains("line 4"));
    }
}
