//! YAML files as people save them: with a byte-order mark, with any line ending, and with empty documents.

use std::borrow::Cow;
use std::ops::Range;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FileError {
    #[error("it is saved as UTF-16; save it as UTF-8")]
    Utf16,
    #[error("line {0} is not UTF-8; save it as that")]
    Encoding(usize),
    #[error("a second YAML document begins at line {0}, and there may be only one")]
    SecondDocument(usize),
}

/// With their endings, of which YAML knows three.
fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end =
            text.find(['\r', '\n']).map_or(text.len(), |at| at + if text[at..].starts_with("\r\n") { 2 } else { 1 });
        let line;
        (line, text) = text.split_at(end);
        Some(line).filter(|line| !line.is_empty())
    })
}

/// The text between two documents' boundaries.
struct Piece {
    line: usize,
    bytes: Range<usize>,
    says_something: bool,
}

/// What follows `marker`, if the line begins with that as a word.
fn after<'l>(marker: &str, line: &'l str) -> Option<&'l str> {
    line.strip_prefix(marker).filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n']))
}

/// Each document that says something, with the line that it starts on.
pub fn yaml_documents(text: &str) -> Vec<(usize, &str)> {
    let (mut all, mut offset, mut is_directed, mut has_ended) = (Vec::<Piece>::new(), 0, false, true);
    for (whole, number) in lines(text).zip(1..) {
        // Files that were joined have a byte-order mark each.
        let line = whole.trim_start_matches('\u{feff}');
        let (after_start, after_end) = (after("---", line), after("...", line));
        let is_between = has_ended || all.last().is_none_or(|last| !last.says_something);
        let is_directive = line.starts_with('%') && is_between;
        // Directives belong to the marker that follows them.
        let starts = (after_start.is_some() || is_directive) && !std::mem::replace(&mut is_directed, is_directive);
        offset += whole.len();
        if starts || has_ended || (is_between && line.len() < whole.len()) {
            all.push(Piece { line: number, bytes: offset - line.len()..offset, says_something: false });
        }
        let content = after_start.or(after_end).unwrap_or(line).trim_ascii();
        if let Some(last) = all.last_mut() {
            last.says_something |= !(content.is_empty() || content.starts_with('#') || is_directive);
            last.bytes.end = offset;
        }
        has_ended = after_end.is_some();
    }
    all.into_iter().filter(|it| it.says_something).map(|it| (it.line, &text[it.bytes])).collect()
}

/// A file's one document, on the lines that it has there, so that a parser's faults name those.
pub fn sole_yaml_document(bytes: &[u8]) -> Result<Cow<'_, str>, FileError> {
    let text = str::from_utf8(bytes).map_err(|error| match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => FileError::Utf16,
        _ => FileError::Encoding(bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count()),
    })?;
    match yaml_documents(text)[..] {
        [] => Ok("".into()),
        [(1, document)] => Ok(document.into()),
        [(line, document)] => Ok(("\n".repeat(line - 1) + document).into()),
        [_, (line, _), ..] => Err(FileError::SecondDocument(line)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::codec::read_yaml;

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let clean = "a: 1\nb: |\n  ---\n  x\n";
        for form in [
            "{}",
            "\u{feff}{}",
            "---\n{}",
            "{}---\n",
            "---\n---\n# c\n--- # d\n\n{}...\n---\n\n# e\n---",
            "%YAML 1.1\n# c\n%TAG !k! tag:yaml.org,2002:\n--- !k!map\n{}",
            "# c\n{}",
            "\u{feff}# c\n---\n\u{feff}{}\u{feff}---\n",
            "...\n{}... # c\n# d\n",
        ] {
            for ending in ["\n", "\r\n", "\r"] {
                let text = form.replace("{}", clean).replace('\n', ending);
                assert_eq!(read_yaml(text.as_bytes()).unwrap().value, json!({"a": 1, "b": "---\nx\n"}), "{text:?}");
            }
        }
    }

    #[test]
    fn the_others_fail_with_the_line_and_the_cause() {
        for (bytes, expected) in [
            (&b"a: 1\n---\n\n---\nb: 2"[..], "a second YAML document begins at line 4"),
            (b"a: 1\n...\nb: 2", "a second YAML document begins at line 3"),
            (b"a: 1\n# caf\xe9", "line 2 is not UTF-8"),
            (b"\xff\xfea\0:\0", "UTF-16"),
            (b"---\r\n---\r\na:\r\n\t- b\r\n", "line 4"),
        ] {
            let message = read_yaml(bytes).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
