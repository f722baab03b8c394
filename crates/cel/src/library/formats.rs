//! Named formats: `format.dns1123Label().validate(name)`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::url::Url;
use super::{Answer, Library, read_texts};
use crate::budget::Meter;
use crate::value::Val::{self, Format, Str};

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "format.named: string > ?Format",
        "format.dns1123Label format.dns1123Subdomain format.dns1035Label format.dns1123LabelPrefix \
         format.dns1123SubdomainPrefix format.dns1035LabelPrefix format.qualifiedName format.labelValue format.uri \
         format.uuid format.byte format.date format.datetime: > Format",
        ".validate: Format string > ?[string]",
    ],
    call,
};

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    read_texts(arguments, meter)?;
    let named = |function: &str| {
        let rows = LIBRARY.signatures.iter().filter(|row| row.ends_with(": > Format"));
        let (function, _) = rows.into_iter().find_map(|row| super::signature::declares(row, function))?;
        function.strip_prefix("format.").map(Format)
    };
    Ok(match (name, arguments) {
        ("format.named", [Str(name)]) => Some(Val::optional(named(&format!("format.{}", &**name)))),
        (".validate", [Format(format), Str(text)]) => {
            meter.values(4)?;
            Some(Val::optional(problem(format, text).map(|problem| Val::list(vec![Val::text(problem)]))))
        }
        (_, []) => named(name),
        _ => None,
    })
}

/// Whether `text` is of letters and digits, with `inner` characters allowed too anywhere but at its ends.
fn is_word(text: &str, inner: &[char]) -> bool {
    !text.is_empty()
        && text.trim_matches(inner) == text
        && text.chars().all(|c| c.is_ascii_alphanumeric() || inner.contains(&c))
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && !text.contains(char::is_uppercase) && text.split('.').all(|part| is_word(part, &['-']))
}

fn problem(format: &str, text: &str) -> Option<&'static str> {
    if let Some(whole) = format.strip_suffix("Prefix") {
        // What is appended to a prefix makes a last dash an inner one.
        let stem = text.strip_suffix('-').filter(|stem| !stem.is_empty());
        return problem(whole, &stem.map_or_else(|| text.to_owned(), |stem| format!("{stem}a")));
    }
    let is_label = || text.len() <= 63 && is_subdomain(text) && !text.contains('.');
    let is_name = |text: &str| text.len() <= 63 && is_word(text, &['-', '_', '.']);
    let is_time = |text: &str| evenkeel_schema::time::parse(text).is_some();
    let (holds, otherwise) = match format {
        "dns1123Label" => (is_label(), "must be a lowercase RFC 1123 label: at most 63 of a-z, 0-9 and inner '-'"),
        "dns1035Label" => (
            is_label() && text.starts_with(char::is_alphabetic),
            "must be a DNS-1035 label: at most 63 of a-z, 0-9 and inner '-', starting with a letter",
        ),
        "dns1123Subdomain" => {
            (is_subdomain(text), "must be a lowercase RFC 1123 subdomain: at most 253 of a-z, 0-9, inner '-' and '.'")
        }
        "qualifiedName" => (
            text.split_once('/').map_or(is_name(text), |(prefix, name)| is_subdomain(prefix) && is_name(name)),
            "must be 1 to 63 letters, digits and inner '-', '_' or '.', after an optional prefix such as 'example.com/'",
        ),
        "labelValue" => {
            (text.is_empty() || is_name(text), "must be at most 63 letters, digits and inner '-', '_' or '.'")
        }
        "uri" => (Url::parse(text).is_some(), "must be an absolute URL or path"),
        "uuid" => (is_uuid(text), "does not match the UUID format"),
        "byte" => (BASE64_STANDARD.decode(text).is_ok(), "invalid base64"),
        "date" => (text.len() == 10 && is_time(&format!("{text}T00:00:00Z")), "invalid date"),
        _ => (is_time(text), "invalid datetime"),
    };
    (!holds).then_some(otherwise)
}

/// Each dash may be left out.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, digits| {
        let rest = rest.strip_prefix('-').filter(|_| digits != 8).unwrap_or(rest);
        rest.split_at_checked(digits).filter(|(group, _)| group.bytes().all(|it| it.is_ascii_hexdigit())).map(|it| it.1)
    });
    rest == Some("")
}
