//! Splitting the source into tokens.

use super::Literal;
use crate::error::Flaw;

/// The longer ones come first.
const SYMBOLS: [&str; 24] = [
    "&&", "||", "==", "!=", "<=", ">=", "<", ">", "+", "-", "*", "/", "%", "!", "?", ":", ".", ",", "(", ")", "[", "]",
    "{", "}",
];

#[derive(Clone, PartialEq)]
pub(super) enum Token<'s> {
    Word(&'s str),
    Symbol(&'static str),
    /// Without its sign, since the least integer has no positive counterpart.
    Integer(u64),
    Literal(Literal),
    End,
}

/// Each token with its offset. The last is [`Token::End`].
pub(super) fn tokens(source: &str) -> Result<Vec<(usize, Token<'_>)>, Flaw> {
    let (mut tokens, mut rest) = (Vec::new(), source);
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\r', '\x0c']);
        let at = source.len() - rest.len();
        if rest.starts_with("//") {
            rest = rest.trim_start_matches(|c| c != '\n');
        } else if rest.is_empty() {
            tokens.push((at, Token::End));
            return Ok(tokens);
        } else {
            let (token, after) = token(rest).map_err(|problem| Flaw::new(at, format!("Syntax error: {problem}")))?;
            tokens.push((at, token));
            rest = after;
        }
    }
}

/// A token, and the text that follows it.
type Scanned<'s> = Result<(Token<'s>, &'s str), &'static str>;

fn span(text: &str, allowed: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !allowed(c)).unwrap_or(text.len()))
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn token(text: &str) -> Scanned<'_> {
    if starts_with_digit(text.strip_prefix('.').unwrap_or(text)) {
        return number(text);
    }
    let (word, rest) = span(text, |c| c.is_ascii_alphanumeric() || c == '_');
    let prefix = word.to_ascii_lowercase();
    if rest.starts_with(['"', '\'']) && ["", "r", "b", "br", "rb"].contains(&prefix.as_str()) {
        return quoted(rest, prefix.contains('r'), prefix.contains('b'));
    }
    let token = match word {
        "" => {
            let symbol = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)).ok_or("unexpected character")?;
            return Ok((Token::Symbol(symbol), &text[symbol.len()..]));
        }
        "in" => Token::Symbol("in"),
        "null" => Token::Literal(Literal::Null),
        "true" | "false" => Token::Literal(Literal::Bool(word == "true")),
        _ => Token::Word(word),
    };
    Ok((token, rest))
}

fn number(text: &str) -> Scanned<'_> {
    let (radix, unprefixed) = text.strip_prefix("0x").map_or((10, text), |rest| (16, rest));
    let (digits, after_digits) = span(unprefixed, |c| c.is_digit(radix));
    let mut rest = after_digits;
    if radix == 10 {
        if let Some(fraction) = rest.strip_prefix('.').filter(|it| starts_with_digit(it)) {
            rest = span(fraction, |c| c.is_ascii_digit()).1;
        }
        let exponent = rest.strip_prefix(['e', 'E']).map(|it| it.strip_prefix(['+', '-']).unwrap_or(it));
        if let Some(exponent) = exponent.filter(|it| starts_with_digit(it)) {
            rest = span(exponent, |c| c.is_ascii_digit()).1;
        }
    }
    if rest.len() < after_digits.len() {
        let double = text[..text.len() - rest.len()].parse().ok().filter(|double: &f64| double.is_finite());
        return Ok((Token::Literal(Literal::Double(double.ok_or("the number is too large")?)), rest));
    }
    let value = u64::from_str_radix(digits, radix).map_err(|_| "the number is malformed or too large")?;
    Ok(match rest.strip_prefix(['u', 'U']) {
        Some(rest) => (Token::Literal(Literal::Uint(value)), rest),
        None => (Token::Integer(value), rest),
    })
}

fn quoted(text: &str, raw: bool, bytes: bool) -> Scanned<'_> {
    let (quote, mut rest) = text.split_at(if text.starts_with("'''") || text.starts_with("\"\"\"") { 3 } else { 1 });
    let mut content = Vec::new();
    while !rest.starts_with(quote) {
        let next = rest.chars().next().filter(|c| quote.len() == 3 || !matches!(c, '\n' | '\r'));
        let mut character = next.ok_or("the string has no closing quote")?;
        rest = &rest[character.len_utf8()..];
        if character == '\\' && !raw {
            let names_byte = bytes && !rest.starts_with(['u', 'U']);
            (character, rest) = escape(rest).ok_or("the string has an unknown escape; write \\\\ for a backslash")?;
            if let (true, Ok(byte)) = (names_byte, u8::try_from(character)) {
                content.push(byte);
                continue;
            }
        }
        content.extend(character.encode_utf8(&mut [0; 4]).bytes());
    }
    let literal =
        if bytes { Literal::Bytes(content) } else { Literal::String(String::from_utf8_lossy(&content).into()) };
    Ok((Token::Literal(literal), &rest[quote.len()..]))
}

/// Reads what follows a backslash.
fn escape(text: &str) -> Option<(char, &str)> {
    let (digits, radix) = match text.chars().next()? {
        'x' | 'X' => (1..3, 16),
        'u' => (1..5, 16),
        'U' => (1..9, 16),
        '0'..='3' => (0..3, 8),
        letter => {
            let meanings = "abfnrtv\\?\"'`".chars().zip("\x07\x08\x0c\n\r\t\x0b\\?\"'`".chars());
            return meanings.into_iter().find(|it| it.0 == letter).map(|(_, meaning)| (meaning, &text[1..]));
        }
    };
    let code = text.get(digits.clone()).filter(|code| !code.starts_with('+'))?;
    Some((char::from_u32(u32::from_str_radix(code, radix).ok()?)?, &text[digits.end..]))
}
