//! Passwords, in the format of Apache's `htpasswd`. Hashing one takes a processor for a good part of a second.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};

use crate::secret;

const COST: u32 = 11;
/// Each step doubles the time, and every login waits while one hash is checked.
const MAX_COST: u32 = 14;
/// bcrypt ignores the rest.
const MAX_BYTES: usize = 72;
const MIN_CHARS: usize = 8;
const APR1: &str = "$apr1$";
const APR1_CHARS: usize = 22;
const SHA1_CHARS: usize = 28;

#[derive(Debug, thiserror::Error)]
pub enum PasswordError {
    #[error("a password must be at least {MIN_CHARS} characters and at most {MAX_BYTES} bytes, on one line")]
    Unfit,
    #[error("it is not NAME:HASH in UTF-8")]
    NoEntry,
    #[error("its hash is not bcrypt, APR1 or SHA-1")]
    UnknownHash,
    #[error("its bcrypt cost is {0}, and the most that is checked is {MAX_COST}")]
    TooCostly(u32),
    #[error("bcrypt failed: {0}")]
    Bcrypt(#[from] bcrypt::BcryptError),
}

pub fn hash(password: &str) -> Result<String, PasswordError> {
    if password.chars().count() < MIN_CHARS || password.len() > MAX_BYTES || password.contains(char::is_control) {
        return Err(PasswordError::Unfit);
    }
    Ok(bcrypt::hash_with_result(password, COST)?.format_for_version(bcrypt::Version::TwoY))
}

enum Hash<'h> {
    Sha1(&'h str),
    Apr1 { salt: &'h str, sum: &'h str },
    Bcrypt,
}

impl<'h> Hash<'h> {
    fn parse(text: &'h str) -> Result<Self, PasswordError> {
        if let Some(sum) = text.strip_prefix("{SHA}").filter(|sum| sum.len() == SHA1_CHARS) {
            return Ok(Self::Sha1(sum));
        }
        let apr1 = text.strip_prefix(APR1).and_then(|rest| rest.split_once('$'));
        if let Some((salt, sum)) = apr1.filter(|(_, sum)| sum.len() == APR1_CHARS) {
            return Ok(Self::Apr1 { salt, sum });
        }
        match text.parse::<bcrypt::HashParts>().map_err(|_| PasswordError::UnknownHash)?.get_cost() {
            cost if cost > MAX_COST => Err(PasswordError::TooCostly(cost)),
            _ => Ok(Self::Bcrypt),
        }
    }
}

pub fn verify(password: &str, hash: &str) -> Result<bool, PasswordError> {
    Ok(match Hash::parse(hash)? {
        Hash::Sha1(sum) => secret::same(&STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes())), sum),
        Hash::Apr1 { salt, sum } => secret::same(&apr1(password.as_bytes(), salt.as_bytes()), sum),
        Hash::Bcrypt => bcrypt::verify(password, hash)?,
    })
}

/// With any ending. Files that were joined have a byte-order mark each.
fn lines(file: &str) -> impl Iterator<Item = &str> {
    file.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_start_matches('\u{feff}'))
}

/// Each line that is neither blank nor a comment, by its number, with its name and hash if it is an entry. As in Apache,
/// a further field is a remark.
fn statements(file: &str) -> impl Iterator<Item = (usize, Option<(&str, &str)>)> {
    let lines = (1..).zip(lines(file).map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(|(number, line)| {
        let mut fields = line.split(':');
        // A file in UTF-16 has a NUL beside each letter.
        (number, fields.next().zip(fields.next()).filter(|_| !line.contains('\0')))
    })
}

/// The names and hashes in a file.
pub fn entries(file: &str) -> impl Iterator<Item = (&str, &str)> {
    statements(file).filter_map(|(_, entry)| entry)
}

/// The number of the first line that should let somebody in and can't, and why.
pub fn first_fault(file: &str) -> Option<(usize, PasswordError)> {
    statements(file).find_map(|(number, entry)| {
        Some((number, entry.ok_or(PasswordError::NoEntry).and_then(|(_, hash)| Hash::parse(hash)).err()?))
    })
}

/// The file with another hash for `name`, or with none.
pub fn with_entry(file: &str, name: &str, hash: Option<&str>) -> String {
    let others = lines(file).filter(|line| entries(line).all(|(own, _)| own != name)).map(String::from);
    others.chain(hash.map(|hash| format!("{name}:{hash}"))).map(|line| line + "\n").collect()
}

/// Apache's variant of MD5-crypt, which `htpasswd` writes unless it is told otherwise.
fn apr1(password: &[u8], salt: &[u8]) -> String {
    const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const ORDER: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let md5 = |parts: &[&[u8]]| Md5::digest(parts.concat()).to_vec();
    let filler: Vec<u8> = md5(&[password, salt, password]).into_iter().cycle().take(password.len()).collect();
    let bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| (password.len() >> bit) & 1);
    let marks: Vec<u8> = bits.map(|bit| password.first().copied().filter(|_| bit == 0).unwrap_or(0)).collect();
    let mut sum = md5(&[password, APR1.as_bytes(), salt, &filler, &marks]);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        sum = md5(&[first, if round % 3 == 0 { &[] } else { salt }, if round % 7 == 0 { &[] } else { password }, last]);
    }
    let spell = |group: &[usize]| {
        let number = group.iter().fold(0, |number, index| (number << 8) | usize::from(sum[*index]));
        (0..=group.len()).map(move |place| char::from(ALPHABET[(number >> (6 * place)) & 63]))
    };
    ORDER.into_iter().flat_map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_htpasswds_hashes_takes_its_password_only() {
        let own = hash("sésame ouvre").unwrap();
        for (password, hash) in [
            ("sesame", "$2y$05$abcdefghijklmnopqrstuuKcS.CYWVYVaLiiCKrrc0A5s3mGesJ9O"),
            ("sesame", "$apr1$salt$3C0bSD.9J7/4Vbq3AXH7D1"),
            ("open sesame, and more than sixteen", "$apr1$Zx9.abcd$ZN9newJW5YbWmD3qbU96g1"),
            ("sesame", "{SHA}CEo1Ae3vaEXy8eQZjsOiuBz1xrw="),
            ("sésame ouvre", own.as_str()),
        ] {
            assert_eq!([password, "Sesame", ""].map(|it| verify(it, hash).unwrap()), [true, false, false], "{hash}");
        }
        for unusable in ["sesame", "", "$2y$05$short", "$2y$31$abcdefghijklmnopqrstuuKcS.CYWVYVaLiiCKrrc0A5s3mGesJ9O"] {
            assert!(verify("sesame", unusable).is_err(), "{unusable}");
        }
    }

    #[test]
    fn a_password_that_would_be_weak_or_cut_short_is_refused() {
        for unfit in ["", "short", "two lines\nof text", &"x".repeat(73)] {
            assert!(matches!(hash(unfit), Err(PasswordError::Unfit)), "{unfit}");
        }
    }

    #[test]
    fn the_first_line_that_lets_nobody_in_is_named_with_its_fault() {
        for (file, expected) in [
            ("\u{feff}a:HASH\r\n\n# b\r\u{feff}c:HASH:a remark", ""),
            ("a:HASH\r\n# b\r\n\r\nnonsense", "4: it is not NAME:HASH"),
            ("\u{fffd}\u{fffd}a\0:\x001\0", "1: it is not NAME:HASH"),
            ("# a\rb:HASH # Bo", "2: its hash is not"),
            ("a: HASH", "1: its hash is not"),
            ("a:{SHA}short", "1: its hash is not"),
            ("a:$6$salt$sum", "1: its hash is not"),
            ("a:sesame", "1: its hash is not"),
            ("a:$2y$31$abcdefghijklmnopqrstuuKcS.CYWVYVaLiiCKrrc0A5s3mGesJ9O", "1: its bcrypt cost is 31"),
        ] {
            let fault = first_fault(&file.replace("HASH", "$apr1$salt$3C0bSD.9J7/4Vbq3AXH7D1"));
            let said = fault.map(|(line, fault)| format!("{line}: {fault}")).unwrap_or_default();
            assert!(said.starts_with(expected) && said.is_empty() == expected.is_empty(), "{file:?}: {said}");
        }
    }

    #[test]
    fn files() {
        let file = "\u{feff}ada:1\r\n# bo:2\n\nnonsense\r\u{feff} cy:3:a remark ";
        assert_eq!(entries(file).collect::<Vec<_>>(), [("ada", "1"), ("cy", "3")]);
        assert_eq!(with_entry("ada:1\n# note\ncy:3", "ada", Some("4")), "# note\ncy:3\nada:4\n");
        assert_eq!(with_entry("ada:1\nadam:2\n", "ada", None), "adam:2\n");
    }
}
