//! Objects that go straight to the store, in one commit: they are many, and already in their final form.

use evenkeel_kinds::json::Json;
use evenkeel_schema::time;
use evenkeel_store::{Write, WriteError};
use jiff::Timestamp;
use serde_json::Value;

use crate::failure::Failure;
use crate::server::Server;
use crate::stored;

#[derive(Default)]
pub(crate) struct Seeds(Vec<Write>);

impl Seeds {
    /// An object with a resource version replaces that version. Any other is new.
    pub(crate) fn add(&mut self, collection: &str, mut object: Value) -> Result<(), Failure> {
        let metadata = &mut object["metadata"];
        metadata.default_to("uid", uuid::Uuid::new_v4().to_string());
        metadata.default_to("creationTimestamp", time::format(Timestamp::now()));
        let key = stored::key(metadata["namespace"].text(), metadata["name"].text()).into();
        let (expected, value) = (metadata["resourceVersion"].text().parse().ok(), stored::encode(&object)?);
        self.0.push(Write { collection: collection.into(), key, expected, value, delete: false });
        Ok(())
    }

    /// Removes this version of a stored object.
    pub(crate) fn remove(&mut self, collection: &str, object: Value) -> Result<(), Failure> {
        self.add(collection, object)?;
        self.0.last_mut().into_iter().for_each(|write| write.delete = true);
        Ok(())
    }

    /// Says whether all were stored: another write may have got in before some.
    pub(crate) async fn store_unless_overtaken(self, server: &Server) -> Result<bool, Failure> {
        server.store.write_together(self.0).await.into_iter().try_fold(true, |all, outcome| match outcome {
            Ok(_) => Ok(all),
            Err(WriteError::Conflict) => Ok(false),
            Err(cause) => Err(cause.into()),
        })
    }
}
