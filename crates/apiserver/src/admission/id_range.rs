//! Each namespace's own user IDs. The stored namespaces are the only record of what is taken.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::security::ranges::{self, ANNOTATIONS, BLOCKS, USERS};
use serde_json::Value;

use super::Turn;

use crate::call::Call;
use crate::failure::Failure;

/// The blocks below this are for the namespaces that every cluster has.
const FIRST_BLOCK: i64 = 65;

/// Gives a namespace the annotations that it lacks. The turn must be held until it is stored.
pub(super) async fn allocate<'c>(call: &'c Call, namespace: &mut Value) -> Result<Option<Turn<'c>>, Failure> {
    let name = namespace["metadata"]["name"].text().to_owned();
    // A manifest that replaces the namespace must not part it from the owners of its files.
    let (mut source, mut guard) = (Value::Null, None);
    if let Some(mut old) = call.server.object("namespaces", "", &name)? {
        source = old["metadata"].unset("annotations");
    }
    if namespace["metadata"]["annotations"][USERS].is_null() && source[USERS].is_null() {
        guard = Some(Turn::take(&call.server, &call.server.allocating, "allocation").await);
        let taken: Vec<_> = call.server.objects("namespaces", "")?.iter().flat_map(ranges::blocks_of).collect();
        // At random, so that a new namespace doesn't inherit the files of one that was just deleted.
        let start = fastrand::i64(FIRST_BLOCK..BLOCKS);
        let free = (start..BLOCKS).chain(FIRST_BLOCK..start).find(|block| !taken.iter().any(|it| it.contains(block)));
        source = ranges::annotations(free.ok_or_else(|| call.forbidden(&name, "no range of user IDs is free"))?);
    } else if source[USERS].is_null() {
        // Its author chose the IDs, and may have left the level open.
        source = ranges::annotations(fastrand::i64(FIRST_BLOCK..BLOCKS));
        source.set(ranges::GROUPS, namespace["metadata"]["annotations"][USERS].clone());
    }
    let annotations = &mut namespace["metadata"]["annotations"];
    ANNOTATIONS.iter().for_each(|key| annotations.default_to(key, source[key].clone()));
    Ok(guard)
}
