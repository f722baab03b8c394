//! What a Git host's call to a webhook asks for.

use serde_json::{Value, json};

use crate::json::Json;

/// The last part of a webhook's URL, which is also its trigger's field; the host's name; and its header for events.
const HOSTS: [(&str, &str, &str); 4] = [
    ("generic", "Generic", ""),
    ("github", "GitHub", "x-github-event"),
    ("gitlab", "GitLab", "x-gitlab-event"),
    ("bitbucket", "Bitbucket", "x-event-key"),
];

#[derive(Clone, Copy)]
pub struct Host {
    pub field: &'static str,
    name: &'static str,
    pub event_header: &'static str,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// With a BuildRequest.
    Build(Value),
    /// With the reason.
    Skip(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a {host} webhook takes only pushes, and its {header} header is {event:?}")]
pub struct UnknownEvent {
    host: &'static str,
    header: &'static str,
    event: String,
}

/// One branch's or tag's part of a push.
struct Push<'a> {
    /// Empty where the caller names none.
    reference: &'a str,
    /// As a Build's `spec.revision.git`. Null where the caller names no commit.
    commit: Value,
}

impl Host {
    pub fn named(field: &str) -> Option<Self> {
        HOSTS.into_iter().find(|it| it.0 == field).map(|(field, name, event_header)| Self { field, name, event_header })
    }

    /// `hook` is the trigger whose secret the caller knew, and `payload` is null for a call without a body.
    pub fn judge(self, config: &Value, hook: &Value, event: &str, payload: &Value) -> Result<Verdict, UnknownEvent> {
        let pushes = match (self.field, event) {
            (_, "ping" | "diagnostics:ping") => return Ok(Verdict::Skip("the webhook works".into())),
            ("generic", _) => generic(&payload["git"]),
            ("github", "push") => github(payload),
            ("gitlab", "Push Hook" | "Tag Push Hook") => gitlab(payload),
            ("bitbucket", "repo:push" | "repo:refs_changed") => bitbucket(payload),
            _ => return Err(UnknownEvent { host: self.name, header: self.event_header, event: event.into() }),
        };
        let wanted = wanted_references(config, payload);
        let fits = |push: &Push| match push.reference {
            "" => self.field == "generic",
            reference => wanted.contains(&short(reference)),
        };
        let Some(Push { commit, .. }) = pushes.into_iter().find(fits) else {
            return Ok(Verdict::Skip(format!("no build was started: nothing was pushed to {}", wanted.join(" or "))));
        };
        let revision = (!commit.is_null()).then(|| json!({"type": "Git", "git": commit}));
        let cause = json!({
            "message": format!("{} WebHook", self.name),
            format!("{}WebHook", self.field): {"revision": revision, "secret": "<secret>"},
        });
        let mut request = json!({"revision": revision, "triggeredBy": [cause]});
        if hook["allowEnv"] == true {
            // The caller may give values, but may neither name a Secret nor change anything else of the strategy.
            let plain = |list: &Value| {
                Value::from_iter(list.items().iter().map(|it| json!({"name": it["name"], "value": it["value"]})))
            };
            let (options, mut kept) = (&payload["dockerStrategyOptions"], Value::Null);
            kept.set("buildArgs", options.get("buildArgs").map(plain));
            kept.set("noCache", options["noCache"].as_bool());
            request.set("dockerStrategyOptions", kept);
            request.set("env", payload.get("env").map(plain));
        }
        Ok(Verdict::Build(request))
    }
}

fn short(reference: &str) -> &str {
    ["refs/heads/", "refs/tags/"].iter().find_map(|start| reference.strip_prefix(start)).unwrap_or(reference)
}

/// A configuration that names none builds the repository's default branch, which not every host tells.
fn wanted_references<'a>(config: &'a Value, payload: &'a Value) -> Vec<&'a str> {
    let told = ["repository", "project"].map(|holder| &payload[holder]["default_branch"]);
    let named = [&config["spec"]["source"]["git"]["ref"]].into_iter().chain(told).find(|it| !it.text().is_empty());
    named.map_or(vec!["main", "master"], |name| vec![short(name.text())])
}

/// `None` for the hash of zeros, by which a host tells that a branch was deleted.
fn push<'a>(reference: &'a Value, hash: &Value, details: &Value) -> Option<Push<'a>> {
    let person = |it: &Value| json!({"name": it["name"].as_str(), "email": it["email"].as_str()});
    let commit = json!({
        "commit": hash.text(), "message": details["message"].text().lines().next(),
        "author": person(&details["author"]), "committer": person(&details["committer"]),
    });
    hash.text().contains(|digit| digit != '0').then(|| Push { reference: reference.text(), commit })
}

fn generic(git: &Value) -> Vec<Push<'_>> {
    let listed = if git["refs"].items().is_empty() { std::slice::from_ref(git) } else { git["refs"].items() };
    let pushes = listed.iter().filter_map(|it| match it["commit"].text() {
        "" => Some(Push { reference: it["ref"].text(), commit: Value::Null }),
        _ => push(&it["ref"], &it["commit"], it),
    });
    pushes.collect()
}

fn github(payload: &Value) -> Vec<Push<'_>> {
    push(&payload["ref"], &payload["head_commit"]["id"], &payload["head_commit"]).into_iter().collect()
}

fn gitlab(payload: &Value) -> Vec<Push<'_>> {
    let hash = &payload["checkout_sha"];
    let details = payload["commits"].items().iter().find(|it| it["id"] == *hash).unwrap_or(&Value::Null);
    push(&payload["ref"], hash, details).into_iter().collect()
}

/// The hosted service and the server that one installs differ.
fn bitbucket(payload: &Value) -> Vec<Push<'_>> {
    let hosted = payload["push"]["changes"].items().iter().map(|change| &change["new"]);
    let hosted = hosted.filter_map(|new| push(&new["name"], &new["target"]["hash"], &new["target"]));
    let installed = payload["changes"].items().iter();
    hosted.chain(installed.filter_map(|it| push(&it["refId"], &it["toHash"], &Value::Null))).collect()
}
