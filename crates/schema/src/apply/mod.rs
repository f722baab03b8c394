//! Field ownership and server-side apply.
//!
//! Each writer of an object owns a set of its fields, recorded in `metadata.managedFields`. An ordinary write takes
//! the fields that it changes. An apply states every field that its manager wants: those are merged in, those that it
//! stated before and no longer does are removed, and changing another manager's field is a conflict.

mod fields;
mod managers;
mod node;
mod walk;

pub use fields::FieldSet;
pub use managers::{ApplyError, Conflict, Managers, Writer};
