//! Making a project for somebody who may not create namespaces. The server writes what the project template says, and
//! takes nothing from the request but the template's parameters.

use std::sync::Arc;

use evenkeel_kinds::check::Fault;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::{config, project, template};
use futures::future::join_all;
use http::{Request, StatusCode};
use serde_json::{Value, json};

use super::project::retyped;
use crate::access::{self, Verb};
use crate::call::Call;
use crate::failure::{self, Failure, Subject};
use crate::http::{Body, Response, respond};
use crate::own;
use crate::read::View;
use crate::server::Server;
use crate::special::read_request;

const TEMPLATES: &str = "templates.template.openshift.io";

/// The administrator's fault, not the requester's.
#[derive(Debug, thiserror::Error)]
enum TemplateError {
    #[error("the project template {0:?} is not in the namespace {namespace}", namespace = config::NAMESPACE)]
    Absent(String),
    #[error("the project template can't be processed: {}", failure::describe_faults(.0))]
    Unprocessable(Vec<Fault>),
    #[error("the project template must have one Project, named ${{PROJECT_NAME}}")]
    NoProject,
    #[error("the project was not made, because its {kind} {name:?} was refused: {cause}")]
    Refused { kind: String, name: String, cause: Box<Failure> },
}

/// `oc new-project` lists the requests first, to learn whether it may make one.
pub(super) fn check_allowed(call: &Call) -> Result<Response, Failure> {
    if access::grant(&call.server, &call.user, &call.action(Verb::Create)).is_some() {
        return Ok(respond::json(StatusCode::OK, &failure::success()));
    }
    let settings = settings(&call.server)?;
    let message = Some(settings["projectRequestMessage"].text()).filter(|it| !it.is_empty());
    let message = message.unwrap_or("You may not request a project: ask an administrator for one.");
    Err(Failure::Relayed(json!({"code": 403, "reason": "Forbidden", "message": message})))
}

pub(super) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let server = &call.server;
    let kind = server.catalog.find(project::GROUP, "v1", "projects").ok_or(Failure::NoSuchPath)?;
    let view = View::negotiate(call, kind.clone())?;
    let (request, options) = read_request(call, body).await?;
    let name = request["metadata"]["name"].text();
    name.clone_into(&mut call.notes.created.lock());
    call.warn(call.resource.advice(&request));
    if project::is_reserved(name) {
        return Err(call.forbidden(name, "names that start with openshift, kube or kubernetes are the platform's"));
    }
    let (mut namespace, mut contents) = objects(call, &request)?;
    namespace.set("apiVersion", "v1");
    namespace.set("kind", "Namespace");
    let path = if options.dry_run { "/api/v1/namespaces?dryRun=All" } else { "/api/v1/namespaces" };
    own::send(server, Request::post(path), &namespace).await.map_err(|failure| match failure {
        Failure::AlreadyExists(it) => {
            Failure::AlreadyExists(Subject { kind: kind.plural.clone(), ..call.subject(&it.name) })
        }
        other => other,
    })?;
    if !options.dry_run {
        contents.extend(project::account_bindings(name));
        if let Err(cause) = fill(server, name, contents).await {
            own::send(server, Request::delete(format!("/api/v1/namespaces/{name}")), &json!({})).await?;
            return Err(Failure::internal(cause));
        }
        namespace = server.object("namespaces", "", name)?.unwrap_or(namespace);
    }
    view.respond_with_object(StatusCode::CREATED, retyped(namespace, &kind))
}

fn settings(server: &Server) -> Result<Value, Failure> {
    Ok(server.object(config::PROJECTS, "", config::NAME)?.unwrap_or_default().unset("spec"))
}

/// The project, and what is to be in it.
fn objects(call: &Call, request: &Value) -> Result<(Value, Vec<Value>), Failure> {
    let objects = match settings(&call.server)?["projectRequestTemplate"]["name"].text() {
        "" => project::default_objects(request, &call.user.name),
        name => {
            let template = call.server.object(TEMPLATES, config::NAMESPACE, name)?;
            let template = template.ok_or_else(|| TemplateError::Absent(name.into()));
            template.and_then(|it| process(it, request, &call.user.name)).map_err(Failure::internal)?
        }
    };
    let (projects, contents): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|it| it["kind"] == "Project" || it["kind"] == "Namespace");
    match <[Value; 1]>::try_from(projects) {
        Ok([project]) if project["metadata"]["name"] == request["metadata"]["name"] => Ok((project, contents)),
        _ => Err(Failure::internal(TemplateError::NoProject)),
    }
}

fn process(mut template: Value, request: &Value, user: &str) -> Result<Vec<Value>, TemplateError> {
    for (name, value) in project::parameters(request, user) {
        let declared = template["parameters"].items_mut().iter_mut().filter(|it| it["name"] == name);
        declared.for_each(|parameter| parameter.set("value", value));
    }
    template::process(&mut template).map_err(TemplateError::Unprocessable)?;
    Ok(template["objects"].items().to_vec())
}

/// The bindings come last, so that nobody can act in the project before its quotas and policies are there.
async fn fill(server: &Arc<Server>, project: &str, contents: Vec<Value>) -> Result<(), TemplateError> {
    let (bindings, others): (Vec<_>, Vec<_>) = contents.into_iter().partition(|it| it["kind"] == "RoleBinding");
    for object in &others {
        add(server, project, object).await?;
    }
    // A template may have its own binding of an account, which then takes the default one's place.
    let name = |binding: &Value| binding["metadata"]["name"].clone();
    let firsts = bindings
        .iter()
        .enumerate()
        .filter(|(index, it)| name(it).is_null() || bindings[..*index].iter().all(|earlier| name(earlier) != name(it)));
    let adding: Vec<_> = firsts.map(|(_, binding)| add(server, project, binding)).collect();
    join_all(adding).await.into_iter().collect()
}

async fn add(server: &Arc<Server>, project: &str, object: &Value) -> Result<(), TemplateError> {
    let adding = async {
        let served = server.catalog.all();
        let kind = served.iter().find(|it| object["apiVersion"] == it.api_version && object["kind"] == it.kind);
        let kind = kind.ok_or(Failure::NoSuchPath)?;
        let scope = if kind.traits.cluster_scoped { String::new() } else { format!("/namespaces/{project}") };
        let path = format!("{}{scope}/{}", kind.root(), kind.plural);
        match own::send(server, Request::post(path), object).await {
            // A controller makes the default accounts, and may be the quicker.
            Err(Failure::AlreadyExists(it)) if it.kind == "serviceaccounts" => {
                let path = format!("/api/v1{scope}/serviceaccounts/{}", it.name);
                own::merge(server, &path, object).await
            }
            outcome => outcome,
        }
    };
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|it| it.text().to_owned());
    adding.await.map_err(|cause| TemplateError::Refused { kind, name, cause: cause.into() })
}
