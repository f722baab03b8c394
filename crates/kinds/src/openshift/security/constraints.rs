//! One SecurityContextConstraints object as it holds in one namespace, whose annotations fill its open ranges.

use serde_json::{Value, json};

use super::ranges::{self, Ids};
use crate::json::Json;

pub(super) struct Constraints<'v> {
    pub(super) object: &'v Value,
    pub(super) user: User,
    /// Empty where any group will do.
    pub(super) fs_groups: Vec<Ids>,
    pub(super) other_groups: Vec<Ids>,
    /// The `seLinuxOptions` that are a must.
    pub(super) se_linux: Option<Value>,
}

pub(super) enum User {
    Any,
    NotRoot,
    Within(Ids),
}

#[derive(Debug, thiserror::Error)]
#[error("it needs the namespace's annotation {0}, which is missing or can't be read")]
pub(super) struct Unset(&'static str);

impl<'v> Constraints<'v> {
    pub(super) fn new(object: &'v Value, namespace: &Value) -> Result<Self, Unset> {
        let annotations = &namespace["metadata"]["annotations"];
        let assigned = |key| ranges::parse(annotations[key].text()).map_err(|_| Unset(key));
        let assigned_groups = || assigned(ranges::GROUPS).or_else(|_| assigned(ranges::USERS));
        // Files get one group, so that the next pod can read them.
        let first_group = || Ok(assigned_groups()?.iter().take(1).map(|ids| *ids.start()..=*ids.start()).collect());
        let strategy = &object["runAsUser"];
        let user = match strategy["type"].text() {
            "RunAsAny" => User::Any,
            "MustRunAsNonRoot" => User::NotRoot,
            "MustRunAs" => User::Within(strategy["uid"].int()..=strategy["uid"].int()),
            _ if strategy["uidRangeMin"].is_null() => {
                User::Within(assigned(ranges::USERS)?.into_iter().next().ok_or(Unset(ranges::USERS))?)
            }
            _ => User::Within(strategy["uidRangeMin"].int()..=strategy["uidRangeMax"].int()),
        };
        Ok(Self {
            object,
            user,
            fs_groups: groups(&object["fsGroup"], first_group)?,
            other_groups: groups(&object["supplementalGroups"], assigned_groups)?,
            se_linux: se_linux(&object["seLinuxContext"], &annotations[ranges::LEVEL])?,
        })
    }

    pub(super) fn allows(&self, flag: &str) -> bool {
        self.object[flag] == true
    }

    /// Whether `list` has `item`, or `*`.
    pub(super) fn lists(&self, list: &str, item: &str) -> bool {
        self.object[list].texts().any(|listed| listed == item || listed == "*")
    }
}

fn groups(strategy: &Value, assigned: impl Fn() -> Result<Vec<Ids>, Unset>) -> Result<Vec<Ids>, Unset> {
    match strategy["ranges"].items() {
        _ if strategy["type"] == "RunAsAny" => Ok(Vec::new()),
        [] => assigned(),
        own => Ok(own.iter().map(|range| range["min"].int()..=range["max"].int()).collect()),
    }
}

fn se_linux(strategy: &Value, assigned: &Value) -> Result<Option<Value>, Unset> {
    if strategy["type"] == "RunAsAny" {
        return Ok(None);
    }
    let mut options = Some(strategy["seLinuxOptions"].clone()).filter(Value::is_object).unwrap_or(json!({}));
    options.default_to("level", assigned.clone());
    if options["level"].is_blank() { Err(Unset(ranges::LEVEL)) } else { Ok(Some(options)) }
}
