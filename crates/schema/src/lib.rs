//! Types as data, and what follows from them.
//!
//! Objects are plain JSON values. A generated table describes every built-in type as a [`Shape`], and each operation
//! here takes a value with its shape: decoding, bringing into canonical form, patching, server-side apply and OpenAPI.
//! Nothing in this crate knows any one kind, or does I/O.

pub mod apply;
pub mod codec;
mod conform;
pub mod openapi;
pub mod patch;
mod path;
mod quantity;
mod shape;
mod table;
pub mod time;

pub use conform::{Mismatch, conform, visit_structs, zero};
pub use quantity::{Quantity, QuantityError};
pub use shape::{Declared, Field, ListType, Shape, Struct};
pub use table::shape_of;

/// A JSON object.
pub type Object = serde_json::Map<String, serde_json::Value>;
