//! In a namespace with RoleBindingRestrictions, a binding can gain only subjects that one of them matches.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::authorization::restriction::{self, Subject};
use evenkeel_kinds::openshift::user::{GROUPS, USERS};
use serde_json::Value;

use crate::access::{account_of, login, rbac};
use crate::call::Call;
use crate::failure::Failure;
use crate::own;

pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    // What the server itself binds is the project template's, and so an administrator's choice.
    if &*call.resource.collection != rbac::BINDINGS || own::is_author(&call.user) {
        return Ok(());
    }
    let restrictions = call.server.objects(restriction::COLLECTION, &call.namespace)?;
    if restrictions.is_empty() {
        return Ok(());
    }
    let subjects = |binding: &Value| {
        let to_stored = call.resource.conversion.map_or(std::convert::identity as fn(_) -> _, |it| it.to_stored);
        to_stored(binding.clone()).unset("subjects")
    };
    let (after, before) = (subjects(object), old.map(subjects).unwrap_or_default());
    let before = before.item_set();
    for added in after.items().iter().filter(|it| !before.contains(it)) {
        let subject = look_up(call, added)?;
        if !restrictions.iter().any(|it| restriction::matches(it, &subject)) {
            let (kind, name, project) = (added["kind"].text(), added["name"].text(), &call.namespace);
            let why = format!("no RoleBindingRestriction of the project {project:?} allows the {kind} {name:?}");
            return Err(call.forbidden(object["metadata"]["name"].text(), why));
        }
    }
    Ok(())
}

fn look_up<'s>(call: &'s Call, subject: &'s Value) -> Result<Subject<'s>, Failure> {
    let (server, name) = (&call.server, subject["name"].text());
    let stored = |collection| server.object(collection, "", name).map(Option::unwrap_or_default);
    Ok(match (subject["kind"].text(), account_of(name)) {
        ("Group", _) => Subject::Group { name, stored: stored(GROUPS)? },
        ("ServiceAccount", _) => {
            Subject::Account { namespace: subject["namespace"].as_str().unwrap_or(&call.namespace), name }
        }
        (_, Some((namespace, name))) => Subject::Account { namespace, name },
        (_, None) => Subject::User { name, stored: stored(USERS)?, groups: login::groups_of(server, name) },
    })
}
