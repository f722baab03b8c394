//! The forms of names, keys, addresses and paths. Each refusal says what would be right.

use std::net::IpAddr;

use ipnet::IpNet;

pub type Verdict = Result<(), &'static str>;

pub fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Whether `text` is made of `edge` characters, with `inner` ones allowed too anywhere but at its ends.
fn is_word(text: &str, edge: fn(u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    [bytes.first(), bytes.last()].iter().all(|end| end.is_some_and(|byte| edge(*byte)))
        && bytes.iter().all(|byte| edge(*byte) || inner.contains(byte))
}

fn is_lower_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_name_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |byte| byte.is_ascii_alphanumeric(), b"-_.")
}

pub fn label(text: &str) -> Verdict {
    require(text.len() <= 63, "must be no more than 63 characters")?;
    require(
        is_lower_word(text),
        "must be a lowercase RFC 1123 label: letters a-z, digits and '-', starting and ending with a letter or digit",
    )
}

pub fn letter_label(text: &str) -> Verdict {
    label(text)?;
    require(text.starts_with(|c: char| c.is_ascii_lowercase()), "must be a DNS-1035 label, which starts with a letter")
}

pub fn subdomain(text: &str) -> Verdict {
    require(text.len() <= 253, "must be no more than 253 characters")?;
    require(
        text.split('.').all(is_lower_word),
        "must be a lowercase RFC 1123 subdomain: letters a-z, digits, '-' and '.', with each part starting and ending \
         with a letter or digit",
    )
}

/// The loosest name: anything that can stand in a URL's path.
pub fn path_segment(text: &str) -> Verdict {
    require(text != "." && text != "..", "may not be '.' or '..'")?;
    require(!text.contains(['/', '%']), "may not contain '/' or '%'")
}

/// The form of label keys: `NAME` or `SUBDOMAIN/NAME`.
pub fn qualified(text: &str) -> Verdict {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    require(
        prefix.is_none_or(|it| subdomain(it).is_ok()),
        "the part before '/' must be a lowercase RFC 1123 subdomain",
    )?;
    require(
        is_name_word(name),
        "must be 1 to 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit, after an \
         optional prefix such as 'example.com/'",
    )
}

/// The name of a controller: a domain, then a path.
pub fn domain_path(text: &str) -> Verdict {
    let is_path = |path: &str| {
        !path.is_empty() && path.bytes().all(|it| it.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&it))
    };
    require(
        text.split_once('/').is_some_and(|(domain, path)| subdomain(domain).is_ok() && is_path(path)),
        "must be a domain and a path, such as example.com/controller",
    )
}

pub fn csi_driver(text: &str) -> Verdict {
    require(text.len() <= 63, "must be no more than 63 characters")?;
    subdomain(&text.to_lowercase())
}

pub fn not_ip(text: &str) -> Verdict {
    require(ip(text).is_err(), "must be a DNS name, not an IP address")
}

pub fn label_value(text: &str) -> Verdict {
    require(
        text.is_empty() || is_name_word(text),
        "a label's value must be at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit",
    )
}

/// A key of a ConfigMap or Secret, which may become a file's name.
pub fn data_key(text: &str) -> Verdict {
    let allowed = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    require(allowed && (1..=253).contains(&text.len()), "must be 1 to 253 letters, digits, '-', '_' or '.'")?;
    require(text != "." && !text.starts_with(".."), "must not be '.' or start with '..'")
}

pub fn env_name(text: &str) -> Verdict {
    let allowed = text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'=');
    require(allowed, "must consist of printable ASCII characters other than '='")
}

pub fn port_name(text: &str) -> Verdict {
    require(
        text.len() <= 15
            && is_lower_word(text)
            && !text.contains("--")
            && text.contains(|c: char| c.is_ascii_lowercase()),
        "a port's name must be at most 15 letters a-z, digits and single inner hyphens, with at least one letter",
    )
}

pub fn header_name(text: &str) -> Verdict {
    let allowed = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    require(allowed, "an HTTP header's name must consist of letters, digits and '-'")
}

pub fn ip(text: &str) -> Verdict {
    require(text.parse::<IpAddr>().is_ok(), "must be an IP address, such as 10.9.8.7 or 2001:db8::ffff")
}

/// An address that other machines can mean the same thing by.
pub fn routable_ip(text: &str) -> Verdict {
    ip(text)?;
    let local = match text.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(v4)) => {
            v4.is_unspecified() || v4.is_loopback() || v4.is_link_local() || v4.octets()[..3] == [224, 0, 0]
        }
        Ok(IpAddr::V6(v6)) => {
            v6.is_unspecified() || v6.is_loopback() || v6.is_unicast_link_local() || v6.segments()[0] & 0xff0f == 0xff02
        }
        Err(_) => false,
    };
    require(!local, "may not be an unspecified, loopback or link-local address")
}

pub fn cidr(text: &str) -> Verdict {
    require(text.parse::<IpNet>().is_ok(), "must be an address range, such as 10.9.8.0/24 or 2001:db8::/64")
}

pub fn no_backsteps(path: &str) -> Verdict {
    require(path.split('/').all(|part| part != ".."), "must not contain '..'")
}

pub fn relative_path(path: &str) -> Verdict {
    require(!path.starts_with('/'), "must be a relative path")?;
    no_backsteps(path)
}

/// The path of a file within a generated volume, where names that start with `..` are the node's own.
pub fn volume_file(path: &str) -> Verdict {
    relative_path(path)?;
    require(!path.starts_with(".."), "must not start with '..'")
}

/// The number in a text such as `25%`.
pub fn percentage(text: &str) -> Option<u64> {
    text.strip_suffix('%').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms() {
        let long = "a".repeat(64);
        type Case<'a> = (fn(&str) -> Verdict, &'a [&'a str], &'a [&'a str]);
        let cases: [Case; 9] = [
            (label, &["a", "0-a"], &["", "-a", "a-", "A", "a.b", &long]),
            (letter_label, &["a0"], &["0a"]),
            (subdomain, &["a.b-c", &long], &["", ".a", "a..b", "a_b", "é"]),
            (qualified, &["A_b.c", "example.com/a"], &["", "/a", "a/", "a/b/c", "A/b", &long]),
            (label_value, &["", "A.b"], &["a b", "_a", &long]),
            (data_key, &[".a", "A_b-c"], &["", ".", "..a", "a/b"]),
            (port_name, &["http", "8a"], &["80", "a--b", "sixteen-letters-x"]),
            (
                routable_ip,
                &["10.0.0.1", "2001:db8::1"],
                &["127.0.0.1", "::ffff:127.0.0.1", "169.254.0.1", "fe80::1", "x"],
            ),
            (volume_file, &["a/b..c"], &["/a", "a/../b", "..data"]),
        ];
        for (rule, good, bad) in cases {
            good.iter().for_each(|text| assert_eq!(rule(text), Ok(()), "{text}"));
            bad.iter().for_each(|text| assert!(rule(text).is_err(), "{text}"));
        }
    }
}
