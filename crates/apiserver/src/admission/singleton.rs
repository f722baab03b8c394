//! The cluster's configuration can be changed, but not deleted.

use evenkeel_kinds::openshift::config;

use crate::call::Call;
use crate::failure::Failure;

pub(super) fn check_mortal(call: &Call) -> Result<(), Failure> {
    let is_a_set = call.resource.kind.ends_with("MirrorSet");
    if call.resource.group == config::GROUP && !is_a_set && call.resource.custom.is_none() {
        return Err(call.forbidden(&call.name, "the cluster's configuration may not be deleted"));
    }
    Ok(())
}
