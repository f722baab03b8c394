//! Which crate may depend on which.

use std::fs;
use std::path::Path;

/// Each crate, with all that it may use of the others. A crate may name only those listed before it.
const ALLOWED: [(&str, &str); 28] = [
    // Data
    ("schema", ""),
    ("cel", "schema"),
    ("store", ""),
    ("pki", ""),
    ("streams", ""),
    ("door", ""),
    // Rules
    ("kinds", "schema pki cel"),
    ("placement", "schema"),
    ("acknowledge", "placement"),
    ("evidence", ""),
    ("cluster", "placement acknowledge"),
    // Machine
    ("images", ""),
    ("runtime", ""),
    ("netfilter", ""),
    // Parts
    ("apiserver", "schema cel store pki door kinds acknowledge evidence images"),
    ("controllers", "schema pki kinds placement acknowledge evidence cluster"),
    ("scheduler", "placement cluster"),
    ("node", "schema pki kinds streams door placement acknowledge evidence cluster images runtime netfilter"),
    ("network", "door evidence cluster netfilter"),
    ("router", "pki door kinds acknowledge cluster"),
    ("registry", "door kinds cluster images"),
    ("catalog", "schema pki kinds cluster"),
    ("builder", "kinds images runtime"),
    ("diagnose", "schema pki kinds placement acknowledge evidence cluster network"),
    ("upgrade", "kinds evidence cluster images"),
    // Front
    ("console", "schema pki door kinds cluster diagnose"),
    ("supervisor", ""),
    (
        "evenkeel",
        "schema store pki door kinds acknowledge evidence cluster images runtime apiserver controllers scheduler node network \
         router registry catalog builder diagnose upgrade console supervisor",
    ),
];

#[test]
fn crates_depend_only_on_what_they_may() {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let (_, allowed) = ALLOWED.iter().find(|row| row.0 == name).unwrap_or_else(|| panic!("{name} has no row"));
        let manifest = fs::read_to_string(entry.path().join("Cargo.toml")).unwrap();
        let mentions = manifest.split("evenkeel-").skip(1);
        for used in mentions.filter_map(|rest| rest.split(|it: char| !it.is_alphanumeric()).next()) {
            assert!(used == name || allowed.split(' ').any(|it| it == used), "{name} may not depend on {used}");
        }
    }
}

#[test]
fn the_list_leads_only_upwards_and_guards_the_store() {
    for (row, (name, allowed)) in ALLOWED.iter().enumerate() {
        for used in allowed.split_whitespace() {
            assert!(ALLOWED[..row].iter().any(|above| above.0 == used), "{used} is not above {name}");
            assert!(used != "store" || ["apiserver", "evenkeel"].contains(name), "{name} may not use the store");
        }
    }
}
