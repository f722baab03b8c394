//! Every object as it was at one revision, for a backup. Writes go on meanwhile.

use std::io::Write;

use crate::failure::Failure;
use crate::http::{Response, respond};
use crate::server::Server;

/// POST, since a right to GET every path is not one to read every Secret.
///
/// The answer is lines of JSON: `[REVISION, COUNT]`, and then `[COLLECTION, KEY, OBJECT]` for each.
pub const PATH: &str = "/evenkeel/v1/snapshot";
const AT_ONCE: usize = 64;

pub(crate) fn answer(server: &Server) -> Result<Response, Failure> {
    let (revision, records) = server.store.copy();
    let (head, mut records) = (format!("[{revision},{}]\n", records.len()).into_bytes(), records.into_iter());
    let rest = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        records.by_ref().take(AT_ONCE).for_each(|record| write_line(&mut chunk, &record));
        (!chunk.is_empty()).then_some(chunk)
    });
    Ok(respond::stream("application/jsonl", futures::stream::iter([head].into_iter().chain(rest).map(Ok))))
}

pub fn write_line(out: &mut Vec<u8>, (collection, key, value): &evenkeel_store::Record) {
    // Writing to a vector can't fail.
    let _ = write!(out, "[{},{},", serde_json::json!(collection), serde_json::json!(key));
    out.extend_from_slice(value);
    out.extend_from_slice(b"]\n");
}
