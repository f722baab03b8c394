//! Random text from a pattern such as `user[A-Z0-9]{3}`. It is mostly used for passwords.

use std::collections::BTreeSet;

/// A range runs in this order, so `a-Z` is every letter.
const ALPHANUMERIC: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
const LETTERS: usize = 52;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum PatternError {
    #[error("a length must be from 1 to 255")]
    Length,
    #[error("{0}-{1} is not a range: ranges run through a-z, A-Z and 0-9, in that order")]
    Range(char, char),
    #[error(r"\ must be followed by w, d, a or A")]
    Escape,
    #[error("the value would be longer than {0} bytes")]
    TooLong(usize),
    #[error("the system's random generator failed")]
    Random,
}

/// Replaces each `[CLASS]{LENGTH}`. All other text stays.
pub(super) fn generate(pattern: &str, most_bytes: usize) -> Result<String, PatternError> {
    let (mut value, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once("]{") {
        let (digits, tail) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        match (before.rsplit_once('['), tail.strip_prefix('}')) {
            (Some((literal, class)), Some(tail)) if !class.is_empty() && !digits.is_empty() => {
                let length = digits.parse::<u8>().ok().filter(|length| *length > 0).ok_or(PatternError::Length)?;
                value += literal;
                value += &draw(&alphabet(class)?, length)?;
                rest = tail;
            }
            _ => {
                value.extend([before, "]{"]);
                rest = after;
            }
        }
        if value.len() > most_bytes {
            return Err(PatternError::TooLong(most_bytes));
        }
    }
    Ok(value + rest)
}

/// Each character once, so that none is likelier than another.
fn alphabet(class: &str) -> Result<Vec<char>, PatternError> {
    let class: Vec<char> = class.chars().collect();
    let (mut found, mut rest) = (BTreeSet::new(), &class[..]);
    loop {
        rest = match rest {
            [] => return Ok(found.into_iter().collect()),
            ['\\', tail @ ..] => {
                let (name, tail) = tail.split_first().ok_or(PatternError::Escape)?;
                match name {
                    'w' => found.extend(ALPHANUMERIC.chars().chain(['_'])),
                    'd' => found.extend(ALPHANUMERIC.chars().skip(LETTERS)),
                    'a' => found.extend(ALPHANUMERIC.chars()),
                    'A' => found.extend(('!'..='~').filter(char::is_ascii_punctuation)),
                    _ => return Err(PatternError::Escape),
                }
                tail
            }
            [from, '-', to, tail @ ..] if from.is_ascii_alphanumeric() && to.is_ascii_alphanumeric() => {
                let ends = ALPHANUMERIC.find(*from).zip(ALPHANUMERIC.find(*to)).filter(|(first, last)| first <= last);
                let (first, last) = ends.ok_or(PatternError::Range(*from, *to))?;
                found.extend(ALPHANUMERIC[first..=last].chars());
                tail
            }
            [single, tail @ ..] => {
                found.insert(*single);
                tail
            }
        };
    }
}

fn draw(alphabet: &[char], length: u8) -> Result<String, PatternError> {
    // A whole word for each character leaves no bias that could be measured.
    let mut words = vec![[0; size_of::<usize>()]; length.into()];
    aws_lc_rs::rand::fill(words.as_flattened_mut()).map_err(|_| PatternError::Random)?;
    Ok(words.into_iter().map(|word| alphabet[usize::from_ne_bytes(word) % alphabet.len()]).collect())
}
