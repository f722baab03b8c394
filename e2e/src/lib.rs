//! What the end-to-end tests and the benchmark share: a throwaway machine, a registry of test images, a running
//! `evenkeel up` with any workers, and upstream Kubernetes to compare it with.

pub mod backend;
pub mod browser;
pub mod etcd;
pub mod http;
pub mod linearizable;
pub mod load;
pub mod machine;
pub mod platform;
pub mod process;
pub mod registry;
pub mod relay;
pub mod sandbox;
pub mod upstream;
pub mod visitor;
pub mod wait;
pub mod worker;

use std::path::{Path, PathBuf};

/// The variables that steer the soak test.
pub mod soak {
    pub const MINUTES: &str = "E2E_SOAK_MINUTES";
    pub const SEED: &str = "E2E_SOAK_SEED";
}

/// The top of the checkout.
pub fn root() -> &'static Path {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    here.parent().unwrap_or(here)
}

/// The ignored folder that holds installed tools and built images.
pub fn tools() -> PathBuf {
    root().join(".tools")
}

/// `PATH` with the installed tools first, and with the system's programs that a user's often leaves out.
pub fn path() -> String {
    let inherited = std::env::var("PATH").unwrap_or_default();
    format!("{}:{inherited}:/usr/sbin:/sbin", tools().join("env/bin").display())
}
