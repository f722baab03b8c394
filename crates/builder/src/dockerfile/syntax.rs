//! From a Dockerfile's text to its instructions.

use std::collections::BTreeMap;

use super::Fault;

/// Each keyword, with the flags that it may have.
const KEYWORDS: [(&str, &[&str]); 18] = [
    ("ADD", &["chmod", "chown", "link"]),
    ("ARG", &[]),
    ("CMD", &[]),
    ("COPY", &["chmod", "chown", "from", "link"]),
    ("ENTRYPOINT", &[]),
    ("ENV", &[]),
    ("EXPOSE", &[]),
    ("FROM", &["platform"]),
    ("HEALTHCHECK", &["interval", "retries", "start-interval", "start-period", "timeout"]),
    ("LABEL", &[]),
    ("MAINTAINER", &[]),
    ("ONBUILD", &[]),
    ("RUN", &[]),
    ("SHELL", &[]),
    ("STOPSIGNAL", &[]),
    ("USER", &[]),
    ("VOLUME", &[]),
    ("WORKDIR", &[]),
];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Instruction {
    pub(super) line: usize,
    pub(super) keyword: &'static str,
    pub(super) flags: BTreeMap<String, String>,
    pub(super) rest: String,
    /// As it was written, on one line.
    pub(super) text: String,
}

#[derive(Debug)]
pub(super) struct Dockerfile {
    pub(super) escape: char,
    pub(super) instructions: Vec<Instruction>,
}

/// An error has the number of its line.
pub(super) fn parse(text: &str) -> Result<Dockerfile, (usize, Fault)> {
    let text = text.trim_start_matches('\u{feff}');
    let is_said = |(_, line): &(usize, &str)| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    // UTF-16 has a NUL beside each letter. Bytes of other encodings have been replaced, which only a comment can bear.
    let is_garbled =
        |it: &(usize, &str)| it.1.contains('\0') || (is_said(it) && it.1.contains(char::REPLACEMENT_CHARACTER));
    if let Some((number, _)) = (1..).zip(text.lines()).find(is_garbled) {
        return Err((number, Fault::Unsupported("text that isn't UTF-8".into())));
    }
    let directives = text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
    let mut escapes = directives.filter(|(name, _)| name.trim().eq_ignore_ascii_case("escape"));
    let escape = if escapes.any(|(_, value)| value.trim() == "`") { '`' } else { '\\' };
    let (mut lines, mut instructions) = ((1..).zip(text.lines()).filter(is_said), Vec::new());
    while let Some((number, first)) = lines.next() {
        let mut whole = first.to_owned();
        while let Some(start) = whole.trim_end().strip_suffix(escape) {
            whole.truncate(start.len());
            let Some((_, next)) = lines.next() else { break };
            whole += next;
        }
        instructions.push(Instruction::parse(number, whole.trim()).map_err(|fault| (number, fault))?);
    }
    Ok(Dockerfile { escape, instructions })
}

impl Instruction {
    pub(super) fn parse(line: usize, text: &str) -> Result<Self, Fault> {
        let (word, mut rest) = first_word(text);
        let known = KEYWORDS.into_iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word));
        let (keyword, allowed) = known.ok_or_else(|| Fault::Unknown(word.chars().take(40).collect()))?;
        let mut flags = BTreeMap::new();
        while let Some(flag) = rest.strip_prefix("--").filter(|_| !allowed.is_empty() || keyword == "RUN") {
            let (flag, after) = first_word(flag);
            let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
            if !allowed.contains(&name) {
                return Err(Fault::Unsupported(format!("{keyword} --{name}")));
            }
            flags.insert(name.to_owned(), value.to_owned());
            rest = after;
        }
        if rest.is_empty() {
            return Err(Fault::Needs(keyword, "an argument"));
        } else if ["ADD", "COPY", "RUN"].contains(&keyword) && has_here_document(rest) {
            return Err(Fault::Unsupported(format!("{keyword} with a here-document")));
        }
        Ok(Self { line, keyword, flags, rest: rest.into(), text: text.into() })
    }

    /// The arguments, if they are written as a JSON list.
    pub(super) fn list(&self) -> Option<Vec<String>> {
        serde_json::from_str(&self.rest).ok()
    }
}

pub(super) fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn has_here_document(text: &str) -> bool {
    let words = super::words::split(text, '\\');
    let mut names = words.iter().filter_map(|word| word.strip_prefix("<<"));
    names.any(|name| name.trim_start_matches(['-', '"', '\'']).starts_with(|c: char| c.is_ascii_alphabetic()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(text: &str) -> String {
        let show = |it: &Instruction| format!("{} {} {:?} {}", it.line, it.keyword, it.flags, it.rest);
        match parse(text) {
            Ok(file) => Vec::from_iter(file.instructions.iter().map(show)).join("; "),
            Err((line, fault)) => format!("{line}: {fault}"),
        }
    }

    #[test]
    fn files() {
        let cases = [
            ("\u{feff}from a\r\n\r\n# no\r\nRUN b \\ \r\n # no\r\n\r\n  c\r\n", "1 FROM {} a; 4 RUN {} b   c"),
            ("# escape=`\nRUN a\\\nRUN b`\nc", "2 RUN {} a\\; 3 RUN {} bc"),
            ("COPY --from=a\t--link b c\\", r#"1 COPY {"from": "a", "link": ""} b c"#),
            ("CMD --help", "1 CMD {} --help"),
            ("RUN echo '<<EOF' $((1 <<2))", "1 RUN {} echo '<<EOF' $((1 <<2))"),
            ("FROM a\nFETCH b", "2: there is no instruction \"FETCH\""),
            ("FROM a\n\nRUN --mount=type=cache b", "3: RUN --mount is not supported"),
            ("RUN cat <<EOF\na\nEOF", "1: RUN with a here-document is not supported"),
            ("\u{fffd}\u{fffd}F\0R\0", "1: text that isn't UTF-8 is not supported"),
            ("# caf\u{fffd}\nRUN a \\\n caf\u{fffd}", "3: text that isn't UTF-8 is not supported"),
            ("USER", "1: USER needs an argument"),
        ];
        for (text, expected) in cases {
            assert_eq!(summary(text), expected);
        }
    }
}
