//! Create, update, patch and delete.
//!
//! Every write goes: decode, default, record ownership, admit, prepare, validate, commit. An update is a function of
//! the stored object, and is run again if another write gets in first.

mod body;
mod commit;
mod create;
mod delete;
mod edit;
mod options;
mod ownership;
mod update;

pub(crate) use body::{check_address, check_type, read_bytes, read_object, read_up_to};
pub(crate) use commit::{Written, store_guarded};
pub(crate) use create::{create, create_one};
pub(crate) use delete::{Options as DeleteOptions, delete, delete_collection, delete_one};
pub(crate) use edit::Edit;
pub(crate) use options::Options;
pub(crate) use update::{revise, update};
