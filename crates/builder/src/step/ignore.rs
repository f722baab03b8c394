//! `.dockerignore` and `.s2iignore`.

use std::path::Path;

use glob::{MatchOptions, Pattern};

const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

/// Each pattern, with whether it ignores. The last that matches a path, or a folder above it, decides.
pub(super) struct Ignore(Vec<(Pattern, bool)>);

impl Ignore {
    pub(super) fn parse(text: &str) -> Self {
        let lines = text.lines().map(|line| line.trim_matches([' ', '\t', '\u{feff}']));
        let rule = |line: &str| {
            let (written, ignores) = line.strip_prefix('!').map_or((line, true), |rest| (rest.trim(), false));
            let parts = written.split('/').filter(|part| !["", "."].contains(part));
            // Here `**` must be a whole part, and Docker's needn't.
            let part = |part: &str| match part.strip_prefix("**") {
                Some("") => part.to_owned(),
                Some(end) => format!("**/*{end}"),
                None => part.replace("**", "*"),
            };
            let whole = Vec::from_iter(parts.map(part)).join("/").replace("[^", "[!");
            Some((Pattern::new(&whole).or_else(|_| Pattern::new(&Pattern::escape(written))).ok()?, ignores))
        };
        Self(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(rule).collect())
    }

    /// `path` is relative.
    pub(super) fn hides(&self, path: &Path) -> bool {
        let places = || path.ancestors().filter(|it| !it.as_os_str().is_empty());
        let last = self.0.iter().rev().find(|(pattern, _)| places().any(|it| pattern.matches_path_with(it, OPTIONS)));
        last.is_some_and(|(_, ignores)| *ignores)
    }

    /// Whether something in a hidden folder could be shown after all.
    pub(super) fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(_, ignores)| !ignores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_rule_that_matches_decides() {
        let cases = [
            ("*.md", "README.md", true),
            ("*.md", "docs/a.md", false),
            ("**/*.md", "docs/a.md", true),
            ("**/*.md", "a.md", true),
            ("**.md", "docs/a.md", true),
            ("\u{feff}/build/\r\n", "build/a/b", true),
            ("./build", "build", true),
            ("build", "src/build", false),
            ("*\n!src", "src/a", false),
            ("*\n!src\nsrc/secret", "src/secret", true),
            ("# a\n\n", "# a", false),
            ("file[^1]", "file2", true),
            ("broken[", "broken[", true),
            ("*", "", false),
        ];
        for (rules, path, hides) in cases {
            assert_eq!(Ignore::parse(rules).hides(Path::new(path)), hides, "{rules:?} for {path}");
        }
    }
}
