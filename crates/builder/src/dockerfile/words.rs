//! Quotes and variables in an instruction's arguments.

use std::iter::Peekable;
use std::str::Chars;

use super::Fault;

const MAX_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 16;

/// Splits at spaces outside quotes. The words keep their quotes.
pub(super) fn split(text: &str, escape: char) -> Vec<String> {
    let (mut words, mut quote, mut characters) = (vec![String::new()], None, text.chars());
    while let Some(c) = characters.next() {
        match (words.last_mut(), quote) {
            (_, None) if c.is_whitespace() => words.push(String::new()),
            (Some(word), _) => {
                word.push(c);
                match quote {
                    _ if c == escape && quote != Some('\'') => word.extend(characters.next()),
                    None if c == '"' || c == '\'' => quote = Some(c),
                    _ => quote = quote.filter(|open| *open != c),
                }
            }
            (None, _) => {}
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Removes quotes, and puts in the variables' values.
pub(super) fn expand(text: &str, escape: char, lookup: &dyn Fn(&str) -> Option<String>) -> Result<String, Fault> {
    Expansion { characters: text.chars().peekable(), escape, lookup }.until(None, 0)
}

struct Expansion<'a> {
    characters: Peekable<Chars<'a>>,
    escape: char,
    lookup: &'a dyn Fn(&str) -> Option<String>,
}

impl Expansion<'_> {
    fn until(&mut self, end: Option<char>, depth: usize) -> Result<String, Fault> {
        let (mut text, is_quoted) = (String::new(), end == Some('"'));
        while text.len() <= MAX_BYTES && depth <= MAX_NESTING {
            match self.characters.next() {
                next if next == end => return Ok(text),
                None => return Err(Fault::Unclosed(end.unwrap_or_default())),
                Some(c) if end == Some('\'') => text.push(c),
                Some(c) if c == self.escape => {
                    let escaped = self.characters.next_if(|next| !is_quoted || ['"', '$', c].contains(next));
                    text.extend(escaped.or(is_quoted.then_some(c)));
                }
                Some(quote @ ('"' | '\'')) if !is_quoted => text += &self.until(Some(quote), depth + 1)?,
                Some('$') => text += &self.variable(depth)?,
                Some(c) => text.push(c),
            }
        }
        Err(Fault::TooLarge)
    }

    fn variable(&mut self, depth: usize) -> Result<String, Fault> {
        let is_braced = self.characters.next_if_eq(&'{').is_some();
        let name =
            String::from_iter(std::iter::from_fn(|| self.characters.next_if(|c| c.is_alphanumeric() || *c == '_')));
        let value = (self.lookup)(&name);
        if !is_braced {
            return Ok(if name.is_empty() { "$".into() } else { value.unwrap_or_default() });
        }
        let empty_counts = self.characters.next_if_eq(&':').is_none();
        let value = value.filter(|value| empty_counts || !value.is_empty());
        match self.characters.next() {
            Some('}') => Ok(value.unwrap_or_default()),
            Some('-') => self.until(Some('}'), depth + 1).map(|otherwise| value.unwrap_or(otherwise)),
            Some('+') => self.until(Some('}'), depth + 1).map(|instead| value.and(Some(instead)).unwrap_or_default()),
            Some('?') => self.until(Some('}'), depth + 1).and_then(|why| value.ok_or(Fault::Unset(name, why))),
            Some(other) => Err(Fault::Unsupported(format!("${{{name}{other}…}}"))),
            None => Err(Fault::Unclosed('}')),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words() {
        let lookup =
            |name: &str| [("A", "x y"), ("EMPTY", "")].iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let deep = "${B:-".repeat(100);
        let cases = [
            ("a  'b $A' \"c $A\" d\\ e", "a|b $A|c x y|d e"),
            ("$A/${A}z $B. $ \\$A", "x y/x yz|.|$|$A"),
            ("${B:-b} ${EMPTY:-b} ${EMPTY-b}. ${A:+$A} ${B+b}.", "b|b|.|x y|."),
            (r#""a\"b\n" "it's""#, r#"a"b\n|it's"#),
            ("${B:?needed}", "the variable B is not set: needed"),
            ("${A%.*}", "${A%…} is not supported"),
            ("\"open", "a closing \" is missing"),
            (&deep, "its arguments are too long, or nested too deeply"),
        ];
        for (text, expected) in cases {
            let all: Result<Vec<_>, _> = split(text, '\\').iter().map(|word| expand(word, '\\', &lookup)).collect();
            assert_eq!(all.map_or_else(|fault| fault.to_string(), |all| all.join("|")), expected, "{text}");
        }
    }
}
