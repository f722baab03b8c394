//! Gathers the descriptions of Kubernetes' types and fields from the source of the `k8s-openapi` crate.
//!
//! That crate offers them only through its `schemars` feature, which would add megabytes of code. As plain text they
//! are a fraction of that, and cost no memory until they are read.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CRATE: &str = "k8s-openapi";
const VERSION: &str = "src/v1_34";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let source = match in_registry()? {
        Some(folder) => folder,
        None => ask_cargo()?,
    };
    let mut records = Vec::new();
    gather(&source.join(VERSION), &mut records)?;
    if !records.iter().any(|record| record.starts_with("io.k8s.api.core.v1.Pod/spec\x1f")) {
        return Err(
            format!("{} no longer has descriptions in the form that this script reads", source.display()).into()
        );
    }
    records.sort();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptions.txt"), records.join("\x1e"))?)
}

/// The usual place. Asking Cargo would make it download every dependency, even those of tests.
fn in_registry() -> Result<Option<PathBuf>> {
    let lock = fs::read_to_string("../../Cargo.lock")?;
    let version = lock.split(&format!("name = \"{CRATE}\"\nversion = \"")).nth(1).and_then(|it| it.split('"').next());
    let folder = format!("{CRATE}-{}", version.ok_or("Cargo.lock lacks k8s-openapi")?);
    let registries =
        env::var_os("CARGO_HOME").and_then(|home| fs::read_dir(Path::new(&home).join("registry/src")).ok());
    Ok(registries.into_iter().flatten().flatten().map(|it| it.path().join(&folder)).find(|it| it.is_dir()))
}

/// Finds it wherever it is, as among vendored sources.
fn ask_cargo() -> Result<PathBuf> {
    let arguments = ["metadata", "--format-version=1", "--locked", "--filter-platform", &env::var("TARGET")?];
    let output = Command::new(env::var("CARGO")?).args(arguments).output()?;
    let metadata = String::from_utf8(output.stdout)?;
    let manifests = metadata.split("\"manifest_path\":\"").skip(1).filter_map(|rest| rest.split('"').next());
    let found = manifests.filter_map(|it| Path::new(it).parent()).find(|folder| folder.join(VERSION).is_dir());
    let why = || format!("the source of {CRATE} can't be found: {}", String::from_utf8_lossy(&output.stderr));
    Ok(found.ok_or_else(why)?.to_owned())
}

fn gather(folder: &Path, records: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            gather(&path, records)?;
        } else {
            read_type(&fs::read_to_string(path)?, records);
        }
    }
    Ok(())
}

/// Adds `TYPE/FIELD`, a unit separator and the text, for each field. The type's own text has an empty field.
fn read_type(source: &str, records: &mut Vec<String>) -> Option<()> {
    let name = source.lines().next()?.strip_prefix("// Generated from definition ")?;
    let mut field = "";
    for line in source.split_once("fn json_schema(")?.1.lines() {
        // The source is generated, so indentation tells what a line is about.
        let (depth, line) = (line.len() - line.trim_start().len(), line.trim_start());
        let text = ["\"description\": \"", "schema_obj.ensure_object().insert(\"description\".into(), \""];
        match (depth, text.iter().find_map(|start| line.strip_prefix(start))) {
            (12 | 20, Some(text)) => records.push(format!("{name}/{field}\x1f{}", unescape(text))),
            (16, _) if line.ends_with('{') => field = line.split('"').nth(1)?,
            _ => {}
        }
    }
    Some(())
}

/// A Rust string literal's value, given what follows its opening quote.
fn unescape(literal: &str) -> String {
    let (mut text, mut rest) = (String::new(), literal.chars());
    while let Some(next) = rest.next().filter(|next| *next != '"') {
        text.extend(match (next == '\\').then(|| rest.next()).flatten() {
            None => Some(next),
            Some('n') => Some('\n'),
            Some('t') => Some('\t'),
            Some('u') => {
                let digits: String = rest.by_ref().skip(1).take_while(|digit| *digit != '}').collect();
                u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32)
            }
            escaped => escaped,
        });
    }
    text
}
