//! The sample's image: this binary, and the libraries that it has loaded.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use evenkeel_images::{ImageConfig, LocalFile};

use crate::data_dir::DataDir;

const BINARY: &str = "/evenkeel";

pub(crate) fn assemble(dir: &DataDir, name: &str) -> Result<()> {
    let maps = std::fs::read_to_string("/proc/self/maps").context("cannot list this program's libraries")?;
    let (files, config) = contents(&maps);
    crate::image::store(dir)?.assemble(&name.parse()?, &files, config)?;
    Ok(())
}

/// The map names the files behind the links that a loader looks for. So the loader is run by its own name, and told to
/// load each library by its own.
fn contents(maps: &str) -> (Vec<LocalFile>, ImageConfig) {
    // After an update, the file that was loaded is gone, and its successor will do.
    let paths = maps.lines().filter_map(|line| Some(line[line.find('/')?..].trim_end_matches(" (deleted)")));
    let mut files = vec![LocalFile { source: "/proc/self/exe".into(), destination: BINARY.into() }];
    let (mut entrypoint, mut libraries) = (Vec::new(), Vec::new());
    for source in paths.collect::<BTreeSet<_>>() {
        let Some(name) = source.rsplit('/').next().filter(|name| name.contains(".so")) else { continue };
        let destination = format!("/lib/{name}");
        files.push(LocalFile { source: source.into(), destination: Path::new(&destination).into() });
        if name.starts_with("ld-") { &mut entrypoint } else { &mut libraries }.push(destination);
    }
    entrypoint.extend([BINARY, "serve-demo"].map(String::from));
    let env = vec![format!("LD_PRELOAD={}", libraries.join(":"))];
    (files, ImageConfig { user: "65532:65532".into(), env, entrypoint, ..ImageConfig::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_run_through_their_loader() {
        let (files, config) = contents(
            "1-2 r-xp 0 08:01 1   /opt/my.software/evenkeel
2-3 rw-p 0 00:00 0   [heap]
3-4 r--p 0 08:01 2   /usr/lib/libc-2.31.so (deleted)
4-5 r-xp 0 08:01 2   /usr/lib/libc-2.31.so (deleted)
5-6 r-xp 0 08:01 3   /usr/lib/ld-2.31.so",
        );
        let sources: Vec<_> = files.iter().map(|file| file.source.to_str().unwrap()).collect();
        assert_eq!(sources, ["/proc/self/exe", "/usr/lib/ld-2.31.so", "/usr/lib/libc-2.31.so"]);
        assert_eq!(config.entrypoint, ["/lib/ld-2.31.so", "/evenkeel", "serve-demo"]);
        assert_eq!(config.env, ["LD_PRELOAD=/lib/libc-2.31.so"]);
        assert_eq!(contents("1-2 r-xp 0 08:01 1   /static").1.entrypoint, ["/evenkeel", "serve-demo"]);
    }
}
