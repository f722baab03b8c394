//! Which release this program is.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use evenkeel_upgrade::release::Manifest;
use evenkeel_upgrade::state::Release;

/// The oldest format of the data that it opens.
pub(crate) const OLDEST_FORMAT: u64 = 1;

static BUILD: OnceLock<Build> = OnceLock::new();

/// What tells one release of Evenkeel from another.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    pub version: &'static str,
    /// The newest. Whatever is new in it may be written only where the data directory's file `format` has reached it.
    pub data_format: u64,
}

impl Build {
    pub const THIS: Self = Self { version: env!("CARGO_PKG_VERSION"), data_format: 1 };

    pub(crate) fn declare(self) {
        BUILD.get_or_init(|| self);
    }

    pub(crate) fn own() -> Self {
        BUILD.get().copied().unwrap_or(Self::THIS)
    }

    /// As a binary that came in no image.
    pub(crate) fn installed(self) -> Result<Release> {
        Ok(Release::installed(self.version.parse().context("this program's version")?, self.data_format))
    }

    pub(crate) fn manifest(self) -> Result<Manifest> {
        Ok(Manifest::own(self.installed()?.version, OLDEST_FORMAT, self.data_format))
    }
}
