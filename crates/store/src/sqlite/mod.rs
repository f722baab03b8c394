//! The store in a file of one process.

mod file;
mod room;
pub(crate) mod writer;

use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;

use self::file::File;
use crate::state::State;
use crate::store::Backend;
use crate::{Config, OpenError, Record, Revision};

pub(crate) type Opened<D> = (Arc<RwLock<State<D>>>, Box<dyn Backend<D>>);

pub(crate) fn open<D: Send + Sync + 'static>(path: &Path, config: &Config) -> Result<Opened<D>, OpenError> {
    let mut file = File::open(path, config)?;
    let state = file.load(config)?;
    Ok(writer::start(Box::new(file), state)?)
}

/// The new file takes the name only once it is whole.
pub(crate) fn replace(path: &Path, config: &Config, records: &[Record], revision: Revision) -> Result<(), OpenError> {
    let draft = path.with_added_extension("new");
    file::remove(&draft)?;
    File::open(&draft, &Config { may_create: true, ..config.clone() })?.fill(config, records, revision)?;
    file::remove(path)?;
    std::fs::rename(draft, path)?;
    Ok(std::fs::File::open(path.parent().unwrap_or(path))?.sync_all()?)
}
