//! The licences of what the binary is built from.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo;

/// Those that let Evenkeel be handed on under Apache-2.0. The MPL binds only its own files, which we don't change.
const ALLOWED: &[&str] = &[
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "MPL-2.0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
];
/// The crates that name only a file, with the licence that it was read to be.
const IN_A_FILE: &[(&str, &str)] = &[("rust-criu", "MIT")];

struct Dependency {
    title: String,
    licence: String,
    folder: PathBuf,
}

pub(crate) fn check() -> Result<()> {
    let all = dependencies()?;
    let refused = all.iter().filter(|it| !is_allowed(&it.licence)).map(|it| format!("{} ({})", it.title, it.licence));
    let refused = Vec::from_iter(refused);
    ensure!(refused.is_empty(), "these licences aren't allowed: {}", refused.join(", "));
    println!("licences: those of all {} dependencies are allowed", all.len());
    Ok(())
}

/// Each dependency's licence, then every different text that they come with.
pub(crate) fn notices() -> Result<String> {
    let (mut list, mut texts) = ("Evenkeel is built with these crates.\n\n".to_owned(), Vec::new());
    for dependency in dependencies()? {
        writeln!(list, "{}: {}", dependency.title, dependency.licence)?;
        for text in licence_files(&dependency.folder)? {
            match texts.iter_mut().find(|(known, _)| *known == text) {
                Some((_, titles)) => *titles = format!("{titles}, {}", dependency.title),
                None => texts.push((text, dependency.title.clone())),
            }
        }
    }
    texts.iter().try_for_each(|(text, titles)| write!(list, "\n\n==== {titles}\n\n{text}"))?;
    Ok(list)
}

fn licence_files(folder: &Path) -> Result<BTreeSet<String>> {
    let mut texts = BTreeSet::new();
    for entry in folder.read_dir()? {
        let (path, starts) = (entry?.path(), ["LICEN", "COPYING", "NOTICE", "UNLICENSE"]);
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        if path.is_file() && starts.iter().any(|start| name.starts_with(start)) {
            texts.insert(String::from_utf8_lossy(&std::fs::read(path)?).trim().to_owned());
        }
    }
    Ok(texts)
}

fn dependencies() -> Result<Vec<Dependency>> {
    let output =
        cargo::plain().args(["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]).output()?;
    ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let foreign = metadata["packages"].as_array().context("cargo lists no packages")?.iter();
    let describe = |package: &Value| {
        let text = |field: &str| package[field].as_str().unwrap_or_default();
        let read = IN_A_FILE.iter().find(|(name, _)| *name == text("name")).map_or("none stated", |row| row.1);
        Dependency {
            title: format!("{} {}", text("name"), text("version")),
            licence: package["license"].as_str().unwrap_or(read).into(),
            folder: Path::new(text("manifest_path")).with_file_name(""),
        }
    };
    Ok(foreign.filter(|it| !it["source"].is_null()).map(describe).collect())
}

/// Of an SPDX expression. Old crates write `/` for `OR`.
fn is_allowed(expression: &str) -> bool {
    let spaced = expression.replace('(', " ( ").replace(')', " ) ").replace('/', " OR ");
    judge(&mut spaced.split_whitespace())
}

/// Up to the closing bracket, or the end. `AND` binds more tightly than `OR`.
fn judge(words: &mut std::str::SplitWhitespace) -> bool {
    let (mut earlier, mut present) = (false, None);
    while let Some(word) = words.next().filter(|it| *it != ")") {
        match word {
            "OR" => earlier |= present.take() == Some(true),
            "AND" => {}
            // An exception only permits more.
            "WITH" => drop(words.next()),
            _ => {
                let is_fine = if word == "(" { judge(words) } else { ALLOWED.contains(&word) };
                present = Some(present.unwrap_or(true) && is_fine);
            }
        }
    }
    earlier || present == Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_is_allowed_if_some_choice_in_it_is() {
        for (expression, expected) in [
            ("GPL-3.0/MIT", true),
            ("Apache-2.0 WITH LLVM-exception", true),
            ("MIT AND GPL-3.0", false),
            ("MIT OR Zlib AND GPL-3.0", true),
            ("(MIT OR Zlib) AND GPL-3.0", false),
            ("GPL-3.0 AND (MIT OR ISC)", false),
            ("ISC AND (GPL-3.0 OR MIT)", true),
            ("none stated", false),
            ("", false),
        ] {
            assert_eq!(is_allowed(expression), expected, "{expression}");
        }
    }
}
