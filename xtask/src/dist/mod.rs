//! `cargo xtask dist`: a tarball and a Debian package of the release binary.

pub(crate) mod trial;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::root;

use crate::privilege::Root;
use crate::{cargo, licences, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAMS: &[&str] = &["dpkg-deb", "readelf"];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/evenkeel"),
    ("fish", "fish/vendor_completions.d/evenkeel.fish"),
    ("zsh", "zsh/site-functions/_evenkeel"),
];

pub(crate) struct Packages {
    tarball: PathBuf,
    debian: PathBuf,
}

pub(crate) fn run() -> Result<Packages> {
    tools::install_debian(PROGRAMS, Root::find().ok());
    tools::require(PROGRAMS)?;
    let binary = cargo::platform(&cargo::build(cargo::RELEASE)?)?;
    let out = binary.parent().context("the binary has no folder")?.with_file_name("dist");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    let tree = out.join("tree");
    lay_out(&binary, &tree.join("usr"))?;
    let packages = Packages { tarball: tarball(&tree.join("usr"), &out)?, debian: debian(&binary, &tree, &out)? };
    fs::remove_dir_all(tree)?;
    println!("{}\n{}", packages.tarball.display(), packages.debian.display());
    Ok(packages)
}

/// What both hold, below `/usr` or `/usr/local`.
fn lay_out(binary: &Path, prefix: &Path) -> Result<()> {
    let (share, docs) = (prefix.join("share"), prefix.join("share/doc/evenkeel"));
    write(&prefix.join("bin/evenkeel"), fs::read(binary)?)?;
    write(&prefix.join("lib/systemd/system/evenkeel.service"), fs::read(root().join("packaging/evenkeel.service"))?)?;
    for (shell, file) in COMPLETIONS {
        write(&share.join(file), output(Command::new(binary).args(["completion", shell]))?)?;
    }
    let pages = share.join("man/man1");
    output(Command::new(binary).arg("manual").arg(&pages))?;
    output(Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(pages))?;
    write(&docs.join("copyright"), fs::read(root().join("LICENSE"))?)?;
    write(&docs.join("third-party.txt"), licences::notices()?)?;
    output(Command::new("cp").current_dir(root()).args(["-r", "README.md", "ARCHITECTURE.md", "docs"]).arg(docs))?;
    output(Command::new("chmod").arg("755").arg(prefix.join("bin/evenkeel")))?;
    output(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(prefix)).map(drop)
}

fn tarball(prefix: &Path, out: &Path) -> Result<PathBuf> {
    let name = format!("evenkeel-{VERSION}-linux-{}", std::env::consts::ARCH);
    let file = out.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.current_dir(prefix).args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    output(tar.arg(format!("--transform=s,^,{name}/,")).arg("--file").arg(&file).args(["bin", "lib", "share"]))?;
    Ok(file)
}

fn debian(binary: &Path, tree: &Path, out: &Path) -> Result<PathBuf> {
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?.trim().to_owned();
    let needs = output(Command::new("readelf").arg("--version-info").arg(binary))?;
    let (major, minor) = newest_libc(&needs).context("the binary names no version of the C library")?;
    // Debian's zsh has a folder of its own for what packages bring.
    fs::rename(tree.join("usr/share/zsh/site-functions"), tree.join("usr/share/zsh/vendor-completions"))?;
    let kibibytes = output(Command::new("du").args(["--summarize", "--apparent-size", "-k"]).arg(tree))?;
    let (source, folder) = (root().join("packaging/debian"), tree.join("DEBIAN"));
    let control = format!(
        "{}Version: {VERSION}\nArchitecture: {architecture}\nInstalled-Size: {}\nDepends: libc6 (>= {major}.{minor}), libgcc-s1\n",
        fs::read_to_string(source.join("control"))?,
        kibibytes.split_whitespace().next().unwrap_or_default(),
    );
    write(&folder.join("control"), control)?;
    output(
        Command::new("install").current_dir(source).args(["--mode=755", "postinst", "prerm", "postrm"]).arg(&folder),
    )?;
    output(Command::new("chmod").arg("755").args([tree, &folder]))?;
    let file = out.join(format!("evenkeel_{VERSION}_{architecture}.deb"));
    output(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).args([tree, &file]))?;
    Ok(file)
}

/// Among the versions that `readelf` says a program needs.
fn newest_libc(needs: &str) -> Option<(u32, u32)> {
    let version = |word: &str| {
        let mut parts = word.strip_prefix("GLIBC_")?.split('.').map(|it| it.parse().ok());
        parts.next()?.zip(parts.next()?)
    };
    needs.split_whitespace().filter_map(version).max()
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path, content).with_context(|| format!("can't write {}", path.display()))
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("can't run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_of_the_c_library_compare_as_numbers() {
        let needs = "Name: GLIBC_2.9 Name: GLIBC_2.34 Name: GLIBC_2.2.5 Name: GCC_4.2.0 Name: GLIBC_PRIVATE";
        assert_eq!(super::newest_libc(needs), Some((2, 34)));
    }
}
