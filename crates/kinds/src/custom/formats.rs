//! The `format`s of a schema that are checked. Any other is only a hint to clients.

use std::net::{IpAddr, Ipv6Addr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_schema::time;
use ipnet::IpNet;
use serde_json::Value;

use crate::check::names;
use crate::json::Json;

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) name: &'static str,
    pub(super) accepts: fn(&Value) -> bool,
}

macro_rules! of_text {
    ($($name:literal => $accepts:expr,)*) => {
        &[$(Format { name: $name, accepts: |value| value.as_str().is_none_or($accepts) }),*]
    };
}

const OF_TEXT: &[Format] = of_text! {
    "bsonobjectid" => |text| text.len() == 24 && is_hex(text),
    "byte" => |text| !text.is_empty() && STANDARD.decode(text).is_ok(),
    "cidr" => |text| text.parse::<IpNet>().is_ok(),
    "creditcard" => is_card_number,
    "date" => |text| text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
    "date-time" => |text| time::parse(&text.to_uppercase()).is_some(),
    "duration" => is_duration,
    "email" => is_email,
    "hexcolor" => |text| Some(text.strip_prefix('#').unwrap_or(text)).is_some_and(|it| [3, 6].contains(&it.len()) && is_hex(it)),
    "hostname" => is_hostname,
    "ipv4" => |text| text.contains('.') && text.parse::<IpAddr>().is_ok(),
    "ipv6" => |text| text.parse::<Ipv6Addr>().is_ok(),
    "isbn" => |text| is_isbn10(text) || is_isbn13(text),
    "isbn10" => is_isbn10,
    "isbn13" => is_isbn13,
    "k8s-long-name" => |text| names::subdomain(text).is_ok(),
    "k8s-short-name" => |text| names::label(text).is_ok(),
    "mac" => is_mac,
    "rgbcolor" => is_rgb,
    "ssn" => |text| text.split(['-', ' ']).map(|it| it.parse::<u16>().map_or(0, |_| it.len())).eq([3, 2, 4]),
    "uri" => is_uri,
    "uuid" => |text| is_uuid(text, None),
    "uuid3" => |text| is_uuid(text, Some(b'3')),
    "uuid4" => |text| is_uuid(text, Some(b'4')),
    "uuid5" => |text| is_uuid(text, Some(b'5')),
};

const INT32: Format = Format { name: "integer with format int32", accepts: |value| i32::try_from(value.int()).is_ok() };

/// Hyphens in a format's name mean nothing.
pub(super) fn named(name: &str, sort: &str) -> Option<Format> {
    match (sort, name) {
        (_, "") => None,
        ("integer", "int32") => Some(INT32),
        _ => OF_TEXT.iter().find(|format| format.name.replace('-', "") == name.replace('-', "")).copied(),
    }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_uuid(text: &str, version: Option<u8>) -> bool {
    let digits = text.replace('-', "");
    let is_grouped = text == digits || text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    is_grouped && digits.len() == 32 && is_hex(&digits) && version.is_none_or(|it| digits.as_bytes()[12] == it)
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
        text.split(separator).all(|group| group.len() == width && is_hex(group))
            && [12, 16, 40].contains(&(text.split(separator).count() * width))
    })
}

fn is_hostname(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|it| it.is_alphanumeric() || it == '-')
            && label.trim_matches('-') == label
    };
    let has_top_level =
        text.rsplit_once('.').is_none_or(|(_, last)| last.len() > 1 && last.chars().all(char::is_alphabetic));
    text.len() <= 255 && text.split('.').all(is_label) && has_top_level
}

/// An absolute URI, or an absolute path.
fn is_uri(text: &str) -> bool {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|it: char| it.is_ascii_alphabetic())
            && scheme.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it))
    };
    let host = text.split_once("://").and_then(|(_, rest)| rest.split(['/', '?']).next()).unwrap_or_default();
    !text.contains(char::is_control)
        && !host.contains(' ')
        && (text.starts_with('/') || text.split_once(':').is_some_and(|(scheme, _)| is_scheme(scheme)))
}

/// With or without a display name.
fn is_email(text: &str) -> bool {
    let address = text.strip_suffix('>').and_then(|it| it.rsplit_once('<')).map_or(text.trim(), |(_, address)| address);
    let is_atom =
        |atom: &str| !atom.is_empty() && !atom.contains(|it: char| it <= ' ' || "()<>[]:;@\\,\"".contains(it));
    address.split_once('@').is_some_and(|(local, domain)| local.split('.').chain(domain.split('.')).all(is_atom))
}

/// Go's form, such as `1h30m`, or counts of longer units, such as `2 days`.
fn is_duration(text: &str) -> bool {
    const SHORT: [&str; 11] = ["ns", "us", "µs", "ms", "s", "m", "h", "hr", "d", "w", "wk"];
    const LONG: [&str; 8] = ["nano", "micro", "milli", "sec", "min", "hour", "day", "week"];
    let is_unit = |unit: &str| SHORT.contains(&unit) || LONG.iter().any(|long| unit.starts_with(long));
    let lower = text.to_lowercase();
    let mut after_numbers = lower.split(|it: char| it.is_ascii_digit()).skip(1);
    text == "0"
        || after_numbers.any(|rest| rest.trim_start().split(|it: char| !it.is_alphabetic()).next().is_some_and(is_unit))
}

fn is_rgb(text: &str) -> bool {
    let inside = text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')')).unwrap_or_default();
    inside.split(',').map(|part| part.trim().parse::<u8>().is_ok()).eq([true; 3])
}

/// Without the spaces and hyphens that group them. `X` is ten.
fn digits(text: &str) -> Vec<u32> {
    let digit = |it: char| if it == 'X' { Some(10) } else { it.to_digit(10) };
    text.chars().filter(|it| !" -".contains(*it)).map(digit).collect::<Option<_>>().unwrap_or_default()
}

fn is_isbn10(text: &str) -> bool {
    let digits = digits(text);
    digits.len() == 10 && digits.iter().zip(1..).map(|(digit, weight)| digit * weight).sum::<u32>() % 11 == 0
}

fn is_isbn13(text: &str) -> bool {
    let digits = digits(text);
    digits.len() == 13
        && digits.iter().zip([1, 3].iter().cycle()).map(|(it, weight)| it * weight).sum::<u32>() % 10 == 0
}

/// Luhn's checksum.
fn is_card_number(text: &str) -> bool {
    let digits = digits(text);
    let weighted = digits.iter().rev().zip([1, 2].iter().cycle()).map(|(digit, weight)| digit * weight);
    (13..=16).contains(&digits.len()) && weighted.map(|it| it / 10 + it % 10).sum::<u32>() % 10 == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_tells_good_from_bad() {
        for (name, good, bad) in [
            ("byte", "YQ==", "a"),
            ("cidr", "10.0.0.0/8", "10.0.0.0"),
            ("creditcard", "4111 1111 1111 1111", "4111 1111 1111 1112"),
            ("date", "2024-02-29", "2023-02-29"),
            ("datetime", "2024-01-01T00:00:00.5+01:00", "2024-01-01"),
            ("duration", "1h30m", "90"),
            ("duration", "2 days", "days"),
            ("email", "A B <a@example.com>", "a b@example.com"),
            ("hexcolor", "#fff", "#ffff"),
            ("hostname", "a-b.example.com", "a_b.example.com"),
            ("ipv4", "10.0.0.1", "::1"),
            ("ipv6", "::1", "10.0.0.1"),
            ("isbn", "0-306-40615-2", "0-306-40615-3"),
            ("isbn13", "978-0-306-40615-7", "0-306-40615-2"),
            ("mac", "00:00:5e:00:53:01", "00:00:5e:00:53"),
            ("rgbcolor", "rgb(0, 128,255)", "rgb(0,0,256)"),
            ("ssn", "123-45-6789", "123-456-789"),
            ("uri", "https://example.com/a b", "example.com"),
            ("uuid4", "9b2d6f0e-1c3a-4b5d-8e7f-0a1b2c3d4e5f", "9b2d6f0e-1c3a-1b5d-8e7f-0a1b2c3d4e5f"),
        ] {
            let accepts = named(name, "string").unwrap().accepts;
            assert!(accepts(&good.into()) && !accepts(&bad.into()), "{name}");
        }
        assert!(named("password", "string").is_none());
    }
}
