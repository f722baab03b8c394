//! The project's own tasks: `cargo xtask TASK`.

mod schema;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first() {
        Some((task, checkouts)) if task == "schema" => {
            let checkouts: Vec<PathBuf> = checkouts.iter().map(PathBuf::from).collect();
            schema::generate(&checkouts, &root.join("crates/schema/types.txt"))
        }
        _ => bail!("usage: cargo xtask schema CHECKOUT..."),
    }
}
