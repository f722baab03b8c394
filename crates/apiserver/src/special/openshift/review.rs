//! The reviews of `authorization.openshift.io`, which also answer who may do something.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::scope;
use http::StatusCode;
use serde_json::{Value, json};

use crate::access::{self, Action, User, Verb, rbac};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;
use crate::special::read_request;

pub(super) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let (review, _) = read_request(call, body).await?;
    let action = action(call, &review);
    let mut answer = match call.resource.kind.trim_start_matches("Local") {
        "ResourceAccessReview" => {
            let (users, groups) = rbac::who_may(&call.server, &action);
            // The misspelling is the API's.
            json!({
                "kind": "ResourceAccessReviewResponse", "namespace": action.namespace,
                "users": users, "groups": groups, "evalutionError": "",
            })
        }
        "SubjectAccessReview" => {
            let reason = access::grant(&call.server, &subject(call, &review)?, &action);
            json!({
                "kind": "SubjectAccessReviewResponse", "namespace": action.namespace,
                "allowed": reason.is_some(), "reason": reason.unwrap_or_default(),
            })
        }
        kind => {
            let rules = access::rules(&call.server, &subject(call, &review["spec"])?, &call.namespace);
            json!({"kind": kind, "metadata": {}, "spec": review["spec"], "status": {"rules": rules}})
        }
    };
    answer.set("apiVersion", call.resource.api_version.as_str());
    view.respond_with_object(StatusCode::CREATED, answer)
}

fn action<'r>(call: &'r Call, review: &'r Value) -> Action<'r> {
    let (verb, resource) = (review["verb"].text(), review["resource"].text());
    if review["isNonResourceURL"] == true {
        return Action::on_url(verb, review["path"].text());
    }
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    Action {
        subresource,
        namespace: if call.namespace.is_empty() { review["namespace"].text() } else { &call.namespace },
        name: review["resourceName"].text(),
        ..Action::on(verb, review["resourceAPIGroup"].text(), resource)
    }
}

/// Whom the review is about: its author, unless it names somebody.
fn subject(call: &Call, asked: &Value) -> Result<User, Failure> {
    let mut user = User::clone(&call.user);
    if !asked["user"].is_blank() || !asked["groups"].is_blank() {
        // The request may have been let in as a question about oneself.
        access::require(&call.server, &call.user, &call.action(Verb::Create))?;
        let groups = asked["groups"].texts().map(String::from).collect();
        user = User { name: asked["user"].text().to_owned(), groups, ..User::default() };
    }
    // An empty list asks about the user's own rights, which is how an application with a narrow token admits people.
    if asked["scopes"].is_array() {
        user.extra.insert(scope::EXTRA.into(), asked["scopes"].texts().map(String::from).collect());
    }
    Ok(user)
}
