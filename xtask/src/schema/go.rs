//! Reads the type declarations of a Go package. It relies on gofmt's layout, not on a full parser.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

#[derive(Default)]
pub(super) struct Package {
    pub(super) types: BTreeMap<String, Declaration>,
    /// String constants, which `+default=ref(NAME)` markers refer to.
    pub(super) constants: BTreeMap<String, String>,
}

pub(super) struct Declaration {
    pub(super) markers: Markers,
    pub(super) body: Body,
}

pub(super) enum Body {
    Struct(Vec<Field>),
    Alias(GoType),
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) go_type: GoType,
    pub(super) markers: Markers,
    tags: String,
}

pub(super) enum GoType {
    Pointer(Box<GoType>),
    Slice(Box<GoType>),
    Map(Box<GoType>),
    /// `package` is an import path; a predeclared type carries that of the package that uses it.
    Named {
        package: String,
        name: String,
    },
}

/// The `// +key=value` comment lines above a declaration.
#[derive(Default)]
pub(super) struct Markers(Vec<(String, String)>);

impl Markers {
    pub(super) fn all(&self, key: &str) -> Vec<&str> {
        self.0.iter().filter(|(known, _)| known == key).map(|(_, value)| value.as_str()).collect()
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.all(key).first().copied()
    }

    fn note(&mut self, comment: &str) {
        if let Some(marker) = comment.trim().strip_prefix('+') {
            let (key, value) = marker.split_once('=').unwrap_or((marker, ""));
            self.0.push((key.trim().to_owned(), value.trim().to_owned()));
        }
    }
}

impl Field {
    /// The comma-separated parts of one struct tag.
    pub(super) fn tag(&self, key: &str) -> Vec<&str> {
        let value = self.tags.split_once(&format!("{key}:\"")).and_then(|(_, rest)| rest.split('"').next());
        value.map(|value| value.split(',').collect()).unwrap_or_default()
    }
}

impl Package {
    pub(super) fn read(folder: &Path, import_path: &str) -> Result<Self> {
        let mut package = Self::default();
        for entry in std::fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".go") && !name.ends_with("_test.go") && !name.contains("generated") {
                package.add_file(&std::fs::read_to_string(&path)?, import_path);
            }
        }
        Ok(package)
    }

    fn add_file(&mut self, source: &str, import_path: &str) {
        let scope = Scope::of(source, import_path);
        let mut markers = Markers::default();
        let mut lines = source.lines();
        while let Some(line) = lines.next() {
            if let Some(comment) = line.strip_prefix("//") {
                markers.note(comment);
                continue;
            }
            let words: Vec<&str> = line.split_whitespace().filter(|word| *word != "const").collect();
            match words[..] {
                [] => continue,
                ["type", name, "struct", "{", ..] if line.starts_with("type") => {
                    let body = Body::Struct(scope.fields(lines.by_ref().take_while(|line| !line.starts_with('}'))));
                    self.types.insert(name.to_owned(), Declaration { markers: std::mem::take(&mut markers), body });
                }
                ["type", name, "struct{}"] => {
                    let body = Body::Struct(Vec::new());
                    self.types.insert(name.to_owned(), Declaration { markers: std::mem::take(&mut markers), body });
                }
                ["type", name, "=", target, ..] | ["type", name, target, ..] if line.starts_with("type") => {
                    let body = Body::Alias(scope.parse(target));
                    self.types.insert(name.to_owned(), Declaration { markers: std::mem::take(&mut markers), body });
                }
                [name, _, "=", value, ..] | [name, "=", value, ..] if value.starts_with('"') => {
                    self.constants.insert(name.to_owned(), value.to_owned());
                }
                _ => {}
            }
            markers = Markers::default();
        }
    }
}

/// What the package qualifiers of one file stand for.
struct Scope<'a> {
    own: &'a str,
    imports: BTreeMap<&'a str, &'a str>,
}

impl<'a> Scope<'a> {
    fn of(source: &'a str, own: &'a str) -> Self {
        let header = source.lines().skip_while(|line| !line.starts_with("import"));
        let header =
            header.take_while(|line| !["type", "const", "func", "var", ")"].iter().any(|w| line.starts_with(w)));
        let imports = header.filter(|line| !line.trim_start().starts_with("//")).filter_map(|line| {
            let (alias, rest) = line.trim_start_matches("import").split_once('"')?;
            let path = rest.split('"').next()?;
            Some((Some(alias.trim()).filter(|alias| !alias.is_empty()).or(path.rsplit('/').next())?, path))
        });
        Self { own, imports: imports.collect() }
    }

    fn fields<'l>(&self, lines: impl Iterator<Item = &'l str>) -> Vec<Field> {
        let (mut fields, mut markers) = (Vec::new(), Markers::default());
        for line in lines.map(str::trim) {
            if let Some(comment) = line.strip_prefix("//") {
                markers.note(comment);
                continue;
            }
            let markers = std::mem::take(&mut markers);
            let Some((declaration, tags)) = line.split_once('`') else { continue };
            let words: Vec<&str> = declaration.split_whitespace().collect();
            if let (Some(name), Some(go_type)) = (words.first(), words.last()) {
                let (name, tags) = ((*name).to_owned(), tags.to_owned());
                fields.push(Field { name, go_type: self.parse(go_type), markers, tags });
            }
        }
        fields
    }

    fn parse(&self, text: &str) -> GoType {
        if let Some(rest) = text.strip_prefix('*') {
            return GoType::Pointer(Box::new(self.parse(rest)));
        }
        if let Some(rest) = text.strip_prefix("[]") {
            return GoType::Slice(Box::new(self.parse(rest)));
        }
        if let Some((_, rest)) = text.strip_prefix("map[").and_then(|rest| rest.split_once(']')) {
            return GoType::Map(Box::new(self.parse(rest)));
        }
        let (package, name) = match text.split_once('.') {
            Some((alias, name)) => (self.imports.get(alias).copied().unwrap_or(alias), name),
            None => (self.own, text),
        };
        GoType::Named { package: package.to_owned(), name: name.to_owned() }
    }
}
