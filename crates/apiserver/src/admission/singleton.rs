//! The cluster's configuration can be changed, but not deleted. What stands for the machines' can't be changed.

use evenkeel_kinds::openshift::{config, machine};

use crate::call::Call;
use crate::failure::Failure;

pub(super) fn check_mortal(call: &Call) -> Result<(), Failure> {
    let is_a_set = call.resource.kind.ends_with("MirrorSet");
    if call.resource.group == config::GROUP && !is_a_set && call.resource.custom.is_none() {
        return Err(call.forbidden(&call.name, "the cluster's configuration may not be deleted"));
    }
    check_author(call)
}

pub(super) fn check_author(call: &Call) -> Result<(), Failure> {
    if call.resource.group == machine::GROUP
        && call.resource.custom.is_none()
        && call.user.name != crate::CONTROLLERS_USER
    {
        return Err(
            call.forbidden(&call.name, "Evenkeel doesn't configure machines: these objects only show their releases")
        );
    }
    Ok(())
}
