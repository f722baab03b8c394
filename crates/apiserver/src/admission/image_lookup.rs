//! Local lookup: a container's image may be named as a tag of a stream in its own namespace.

use evenkeel_kinds::core::pod::CONTAINER_LISTS;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config;
use evenkeel_kinds::openshift::image::{STREAMS, stream};
use serde_json::Value;

use crate::CONTROLLERS_USER;
use crate::call::Call;
use crate::failure::Failure;

/// With `*`, a workload asks this for any stream, whatever the stream's own policy.
const ASKS: &str = "alpha.image.policy.openshift.io/resolve-names";

pub(super) fn resolve(call: &Call, object: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    let pointer = match &*call.resource.collection {
        _ if call.subresource.is_some() => return Ok(()),
        "pods" => "",
        // A controller compares the template that it has stored with the one that it was given.
        _ if call.user.name == CONTROLLERS_USER => return Ok(()),
        "cronjobs.batch" => "/spec/jobTemplate/spec/template",
        "daemonsets.apps" | "deployments.apps" | "replicasets.apps" | "statefulsets.apps" | "jobs.batch" => {
            "/spec/template"
        }
        "replicationcontrollers" | deployment_config::COLLECTION => "/spec/template",
        _ => return Ok(()),
    };
    let asks = |it: &Value| it["metadata"]["annotations"][ASKS] == "*";
    let is_asked = asks(object) || object.pointer(pointer).is_some_and(asks);
    for list in CONTAINER_LISTS.map(|list| format!("{pointer}/spec/{list}")) {
        let before = old.and_then(|old| old.pointer(&list)).map_or(&[][..], Json::items);
        for container in object.pointer_mut(&list).into_iter().flat_map(Json::items_mut) {
            let image = container["image"].text();
            if image.contains(['/', '@']) || before.iter().any(|it| it["image"] == image) {
                continue;
            }
            let (name, tag) = image.split_once(':').unwrap_or((image, "latest"));
            let stream = call.server.object(STREAMS, &call.namespace, name)?;
            let stream = stream.filter(|it| is_asked || it["spec"]["lookupPolicy"]["local"] == true);
            // A tag that isn't there yet must not be taken for an image of that name in a public registry.
            let awaited =
                |stream: &Value| Some(format!("{}:{tag}", stream["status"]["dockerImageRepository"].as_str()?));
            if let Some(found) = stream.and_then(|stream| stream::resolve(&stream, tag).or_else(|| awaited(&stream))) {
                container.set("image", found);
            }
        }
    }
    Ok(())
}
