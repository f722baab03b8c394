//! UserIdentityMappings, which are read from and written to an Identity and a User.

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::user::{IDENTITIES, USERS};
use http::StatusCode;
use serde_json::{Value, json};

use crate::access::Verb;
use crate::call::Call;
use crate::failure::{self, Failure};
use crate::http::{Body, Response, respond};
use crate::login::identity;
use crate::read::View;
use crate::special::read_request;
use crate::write::{DeleteOptions, Edit};

pub(super) async fn answer(call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let current = || stored(call, &call.name)?.ok_or_else(|| Failure::NotFound(call.subject(&call.name)));
    match verb {
        Verb::Create => {
            let (mapping, options) = read_request(call, body).await?;
            let name = mapping["metadata"]["name"].text();
            if stored(call, name)?.is_some() {
                return Err(Failure::AlreadyExists(call.subject(name)));
            }
            view.respond_with_object(StatusCode::CREATED, store(call, &mapping, options.dry_run).await?)
        }
        Verb::Update | Verb::Patch => {
            let edit = Edit::read(call, &call.resource, verb, body).await?;
            let mapping = edit.result(Some(&current()?))?;
            call.refuse(&call.resource, &call.name, call.resource.validate(&mapping, None, None))?;
            view.respond_with_object(StatusCode::OK, store(call, &mapping, edit.options.dry_run).await?)
        }
        Verb::Delete => {
            let options = DeleteOptions::read(call, body).await?;
            options.check_preconditions(call, &current()?)?;
            if let Some(identity) = call.server.object(IDENTITIES, "", &call.name)?.filter(|_| !options.dry_run) {
                identity::link(&call.server, identity, None).await?;
            }
            Ok(respond::json(StatusCode::OK, &failure::success()))
        }
        _ => view.respond_with_object(StatusCode::OK, current()?),
    }
}

fn stored(call: &Call, name: &str) -> Result<Option<Value>, Failure> {
    let Some(identity) = call.server.object(IDENTITIES, "", name)? else { return Ok(None) };
    Ok(identity::user_of(&call.server, &identity)?.map(|user| describe(call, &identity, &user)))
}

async fn store(call: &Call, mapping: &Value, dry_run: bool) -> Result<Value, Failure> {
    let find = |field: &str, collection: &str| -> Result<Value, Failure> {
        let name = &mapping[field]["name"];
        let found = call.server.object(collection, "", name.text())?;
        let absent = found.is_none().then(|| Fault::new(format!("{field}.name"), Problem::NotFound(name.clone()), ""));
        call.refuse(&call.resource, mapping["metadata"]["name"].text(), Vec::from_iter(absent))?;
        Ok(found.unwrap_or_default())
    };
    let (identity, user) = (find("identity", IDENTITIES)?, find("user", USERS)?);
    let described = describe(call, &identity, &user);
    if !dry_run {
        identity::link(&call.server, identity, Some(user)).await?;
    }
    Ok(stored(call, mapping["metadata"]["name"].text())?.filter(|_| !dry_run).unwrap_or(described))
}

fn describe(call: &Call, identity: &Value, user: &Value) -> Value {
    let mut metadata = identity::reference(identity);
    metadata.copy_from(&identity["metadata"], "resourceVersion");
    json!({
        "apiVersion": call.resource.api_version, "kind": call.resource.kind, "metadata": metadata,
        "identity": identity::reference(identity), "user": identity::reference(user),
    })
}
