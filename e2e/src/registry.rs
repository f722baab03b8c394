//! A real registry that serves the images of `e2e/images/build`.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::process::Running;
use crate::{sandbox, wait};

pub const ADDRESS: &str = "127.0.0.1:5000";

/// Builds the images unless they are built. Call it before entering a sandbox.
pub fn build_images() -> Result<()> {
    let (storage, tools) = (storage()?, crate::tools());
    fs::create_dir_all(tools.join("images"))?;
    let lock = File::open(tools.join("images"))?;
    lock.lock()?;
    if storage.exists() {
        return Ok(());
    }
    let partial = storage.with_extension("partial");
    let built = sandbox::command("bash").arg(crate::root().join("e2e/images/build")).arg(&partial).output()?;
    ensure!(built.status.success(), "can't build the test images:\n{}", String::from_utf8_lossy(&built.stderr));
    fs::rename(partial, storage)?;
    // This runs as root, and the checkout's owner must be able to delete what it leaves.
    let owned = Command::new("chown").args(["-R", "--reference"]).arg(crate::root()).arg(tools.join("images")).status();
    ensure!(owned?.success(), "can't hand the test images to the checkout's owner");
    Ok(())
}

/// Serves the images to anyone, in plain HTTP, at [`ADDRESS`].
pub fn start() -> Result<Running> {
    start_with(ADDRESS, json!({"http": {}}))
}

/// Serves the images at `address`, with more of docker-registry's settings.
pub fn start_with(address: &str, mut settings: Value) -> Result<Running> {
    settings["version"] = json!("0.1");
    settings["log"] = json!({"level": "error", "accesslog": {"disabled": true}});
    settings["http"]["addr"] = json!(address);
    if settings["storage"].is_null() {
        settings["storage"] = json!({
            "filesystem": {"rootdirectory": storage()?},
            "maintenance": {"readonly": {"enabled": true}, "uploadpurging": {"enabled": false}},
        });
    }
    let file = sandbox::scratch(&format!("registry-{address}.yml"))?;
    fs::write(&file, settings.to_string())?;
    let registry = Running::server("registry", Command::new("docker-registry").arg("serve").arg(file))?;
    wait::until("the registry", || Ok(TcpStream::connect(address)?))?;
    Ok(registry)
}

/// Named after the images' sources, so that a change to them builds anew.
pub fn storage() -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    for source in ["build", "app.c", "pause.c", "web.c"] {
        fs::read(crate::root().join("e2e/images").join(source))?.hash(&mut hasher);
    }
    Ok(crate::tools().join(format!("images/{:016x}", hasher.finish())))
}
