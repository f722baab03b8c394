//! Who asks for a certificate, and who may approve and sign for each signer.

use evenkeel_kinds::Subresource;
use evenkeel_kinds::certificates::{GROUP, request_in};
use evenkeel_kinds::json::Json;
use serde_json::Value;

use crate::access::{self, Action};
use crate::call::Call;
use crate::failure::Failure;

const COLLECTION: &str = "certificatesigningrequests.certificates.k8s.io";

/// A new request says who made it, whatever its author wrote.
pub(crate) fn name_requester(call: &Call, object: &mut Value) {
    if &*call.resource.collection == COLLECTION {
        let user = call.user.to_json();
        ["username", "uid", "groups", "extra"].iter().for_each(|field| object["spec"].copy_from(&user, field));
    }
}

pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    if &*call.resource.collection != COLLECTION {
        return Ok(());
    }
    let (name, signer) = (object["metadata"]["name"].text(), object["spec"]["signerName"].text());
    let verb = match (call.subresource, old) {
        (Some(Subresource::Approval), _) => "approve",
        (Some(Subresource::Status), Some(old)) if object["status"] != old["status"] => "sign",
        (_, None) if signer == "kubernetes.io/kube-apiserver-client" && asks_for_masters(object) => {
            return Err(
                call.forbidden(name, format!("use of {signer} signer with system:masters group is not allowed"))
            );
        }
        _ => return Ok(()),
    };
    let whole_domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
    let may = |name| access::grant(&call.server, &call.user, &Action { name, ..Action::on(verb, GROUP, "signers") });
    let refusal = || call.forbidden(name, format!("user not permitted to {verb} requests with signerName {signer:?}"));
    may(signer).or_else(|| may(&whole_domain)).map(drop).ok_or_else(refusal)
}

/// No role binds that group, so nothing could take such a certificate's rights away.
fn asks_for_masters(object: &Value) -> bool {
    request_in(object).is_ok_and(|request| request.organizations.iter().any(|group| group == "system:masters"))
}
