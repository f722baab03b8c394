//! YAML files as people save them: with a byte-order mark, with any line ending, and with empty documents.

use std::borrow::Cow;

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

/// Each document that says something, with the line that it starts on.
pub fn yaml_documents(text: &str) -> Vec<(usize, &str)> {
    let text = text.trim_start_matches('\u{feff}');
    // A document's line, where it starts, and whether it says something. Directives belong to the marker that follows them.
    let (mut all, mut offset, mut is_directed) = (vec![(1, 0, false)], 0, false);
    for (line, number) in lines(text).zip(1..) {
        let after_marker =
            line.strip_prefix("---").filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n']));
        let is_directive = line.starts_with('%') && all.last().is_some_and(|last| !last.2);
        if (after_marker.is_some() || is_directive) && !std::mem::replace(&mut is_directed, is_directive) {
            all.push((number, offset, false));
        }
        let content = after_marker.unwrap_or(line).trim_ascii();
        let is_silent = content.is_empty() || content.starts_with('#') || content == "..." || is_directive;
        all.last_mut().into_iter().for_each(|last| last.2 |= !is_silent);
        offset += line.len();
    }
    let ends = all.iter().skip(1).map(|next| next.1).chain([text.len()]);
    all.iter().zip(ends).filter(|(it, _)| it.2).map(|(it, end)| (it.0, &text[it.1..end])).collect()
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
            (b"a: 1\n# caf\xe9", "line 2 is not UTF-8"),
            (b"\xff\xfea\0:\0", "UTF-16"),
            (b"---\r\n---\r\na:\r\n\t- b\r\n", "line 4"),
        ] {
            let message = read_yaml(bytes).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
