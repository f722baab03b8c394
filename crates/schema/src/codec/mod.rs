//! JSON, YAML and Kubernetes' protobuf, to and from JSON values. What is read still has to be
//! [conformed](crate::conform).

mod documents;
mod protobuf;
pub(crate) mod protobuf_writer;
mod text;

pub use documents::{FileError, sole_yaml_document, yaml_documents};
pub use protobuf::{Envelope, ProtobufError};
pub use protobuf_writer::{write_protobuf, write_protobuf_event, write_protobuf_list};
pub use text::{Document, TextError, read_json, read_yaml, write_yaml};

/// The deepest nesting that any codec accepts, so that no walk over a value can exhaust the stack.
pub const MAX_DEPTH: usize = 100;

/// The most objects in one document. Two bytes make one, and with its defaults it takes a thousand in memory.
pub const MAX_OBJECTS: usize = 65_536;

#[cfg(test)]
mod tests;
