//! The reviews of `security.openshift.io`: which constraints would admit a pod.

use evenkeel_kinds::core::pod::admission::account_name;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::security::{self, Scope, review};
use evenkeel_schema::conform;
use http::StatusCode;
use serde_json::{Value, json};

use crate::access::User;
use crate::access::constraints::{may_use, ranked};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;
use crate::special::read_request;

struct Question<'r> {
    call: &'r Call,
    template: &'r Value,
    namespace: Value,
    candidates: &'r [Value],
}

pub(super) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let (mut review, _) = read_request(call, body).await?;
    let (server, spec) = (&call.server, &review["spec"]);
    let namespace = server.object("namespaces", "", &call.namespace)?;
    let namespace =
        namespace.ok_or_else(|| Failure::BadRequest(format!("there is no namespace {}", call.namespace)))?;
    let question = Question { call, template: &spec["template"], namespace, candidates: &ranked(server)? };
    let status = match call.resource.kind.as_str() {
        review::OF_ACCOUNTS => question.for_accounts(spec["serviceAccountNames"].texts().collect())?,
        review::OF_SELF => question.for_author(&call.user),
        _ => {
            let groups = spec["groups"].texts().map(String::from).collect();
            question.for_author(&User { name: spec["user"].text().into(), groups, ..User::default() })
        }
    };
    review.set("status", status);
    conform(&mut review, &call.resource.shape).map_err(Failure::internal)?;
    view.respond_with_object(StatusCode::CREATED, review)
}

impl Question<'_> {
    /// What admission would choose. The answer has no field for why nothing fits, so that is a warning.
    fn for_author(&self, author: &User) -> Value {
        let account = User::service_account(&self.call.namespace, account_name(self.template));
        let usable = |constraints: &Value| [author, &account].iter().any(|user| self.may_use(user, constraints));
        match security::choose(self.candidates, usable, &self.namespace, &self.template["spec"], Scope::Whole) {
            Ok((chosen, spec)) => {
                json!({"allowedBy": reference(chosen), "template": {"metadata": self.template["metadata"], "spec": spec}})
            }
            Err(refusal) => {
                self.call.warn([refusal.to_string()]);
                json!({"reason": "CantAssignSecurityContextConstraintProvider"})
            }
        }
    }

    /// All that would admit the pod for each account, in order. A completed template for each would be too much.
    fn for_accounts(&self, names: Vec<&str>) -> Result<Value, Failure> {
        let (call, spec) = (self.call, &self.template["spec"]);
        let fits = |it: &&Value| security::choose([*it], |_| true, &self.namespace, spec, Scope::Whole).is_ok();
        let fitting: Vec<_> = self.candidates.iter().filter(fits).collect();
        let mut allowed = Vec::new();
        for name in if names.is_empty() { vec![account_name(self.template)] } else { names } {
            if call.server.summary("serviceaccounts", &call.namespace, name).is_none() {
                return Err(Failure::BadRequest(format!("there is no service account {}/{name}", call.namespace)));
            }
            let account = User::service_account(&call.namespace, name);
            let usable = fitting.iter().filter(|it| self.may_use(&account, it));
            allowed.extend(usable.map(|it| json!({"name": name, "allowedBy": reference(it)})));
        }
        Ok(json!({"allowedServiceAccounts": allowed}))
    }

    fn may_use(&self, user: &User, constraints: &Value) -> bool {
        may_use(&self.call.server, user, &self.call.namespace, constraints)
    }
}

fn reference(constraints: &Value) -> Value {
    let metadata = &constraints["metadata"];
    json!({
        "apiVersion": constraints["apiVersion"], "kind": constraints["kind"],
        "name": metadata["name"], "uid": metadata["uid"],
    })
}
