//! No two kinds of a group share a name.

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

use crate::catalog::Resource;

/// Each field of a definition's names, whether it names a kind rather than a resource, and the reason for a conflict.
const FIELDS: [(&str, bool, &str); 5] = [
    ("plural", false, "PluralConflict"),
    ("singular", false, "SingularConflict"),
    ("shortNames", false, "ShortNamesConflict"),
    ("kind", true, "KindConflict"),
    ("listKind", true, "ListKindConflict"),
];

/// Who has each name, by its group and whether it is a kind's. A built-in kind's owner is empty.
pub(super) struct Claims(HashMap<(String, bool, String), String>);

#[derive(Clone, Default)]
pub(super) struct Verdict {
    pub(super) accepted: Value,
    /// The reason and the message.
    pub(super) conflict: Option<(&'static str, String)>,
}

fn each(names: &Value) -> impl Iterator<Item = &str> {
    names.texts().chain(names.as_str()).filter(|name| !name.is_empty())
}

impl Claims {
    pub(super) fn of_built_in(resources: &[Arc<Resource>]) -> Self {
        let mut claims = Self(HashMap::new());
        for it in resources.iter().filter(|it| it.custom.is_none()) {
            let names = json!({
                "plural": it.plural, "singular": it.singular, "shortNames": it.short_names,
                "kind": it.kind, "listKind": it.list_kind,
            });
            claims.hold("", &it.group, &names);
        }
        claims
    }

    pub(super) fn hold(&mut self, owner: &str, group: &str, names: &Value) {
        for (field, is_kind, _) in FIELDS {
            for name in each(&names[field]) {
                self.0.entry((group.into(), is_kind, name.into())).or_insert_with(|| owner.into());
            }
        }
    }

    /// Gives `owner` each name that it wants and that is free. In place of the others, it keeps those it `held`.
    pub(super) fn judge(&mut self, owner: &str, group: &str, wanted: &Value, held: &Value) -> Verdict {
        let mut verdict = Verdict { accepted: wanted.clone(), conflict: None };
        for (field, is_kind, reason) in FIELDS {
            let is_taken =
                |name: &&str| self.0.get(&(group.into(), is_kind, (*name).into())).is_some_and(|it| it != owner);
            if let Some(taken) = each(&wanted[field]).find(is_taken) {
                verdict.conflict = Some((reason, format!("{taken:?} is already in use")));
                verdict.accepted.copy_from(held, field);
            }
        }
        self.hold(owner, group, &verdict.accepted);
        verdict
    }
}
