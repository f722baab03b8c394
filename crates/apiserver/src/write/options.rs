//! The query parameters of a write.

use evenkeel_kinds::check::{Fault, Problem};
use http::header::USER_AGENT;

use crate::call::Call;
use crate::failure::Failure;

const MAX_MANAGER_BYTES: usize = 128;

pub(crate) struct Options {
    /// Do everything but store.
    pub(crate) dry_run: bool,
    /// Who comes to own the fields that are written.
    pub(super) manager: String,
    pub(super) strictness: Strictness,
}

/// What happens to unknown and repeated fields.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strictness {
    Ignore,
    Warn,
    Strict,
}

impl Options {
    /// `name` is what clients know these options as, such as `CreateOptions`.
    pub(crate) fn of(call: &Call, name: &str) -> Result<Self, Failure> {
        let unsupported = |field, value: &str, allowed: &str| {
            Failure::invalid_options(
                name,
                Fault::new(field, Problem::Unsupported(value.into()), format!("supported values: {allowed}")),
            )
        };
        let strictness = match call.query.text("fieldValidation") {
            "Ignore" => Strictness::Ignore,
            "Warn" | "" => Strictness::Warn,
            "Strict" => Strictness::Strict,
            other => return Err(unsupported("fieldValidation", other, "\"Ignore\", \"Strict\", \"Warn\"")),
        };
        let manager = match call.query.text("fieldManager") {
            "" => {
                let program = call.header(USER_AGENT).split('/').next().filter(|program| !program.is_empty());
                program.unwrap_or("unknown").chars().filter(|c| !c.is_control()).take(MAX_MANAGER_BYTES).collect()
            }
            given if given.len() > MAX_MANAGER_BYTES || given.contains(char::is_control) => {
                let why = format!("must be at most {MAX_MANAGER_BYTES} bytes of printable text");
                return Err(Failure::invalid_options(
                    name,
                    Fault::new("fieldManager", Problem::Invalid(given.into()), why),
                ));
            }
            given => given.to_owned(),
        };
        Ok(Self { dry_run: is_dry_run(name, call.query.all("dryRun"))?, manager, strictness })
    }
}

pub(super) fn is_dry_run<'v>(options: &str, values: impl Iterator<Item = &'v str>) -> Result<bool, Failure> {
    let mut dry_run = false;
    for value in values {
        if value != "All" {
            let fault = Fault::new("dryRun", Problem::Unsupported(value.into()), "supported values: \"All\"");
            return Err(Failure::invalid_options(options, fault));
        }
        dry_run = true;
    }
    Ok(dry_run)
}
