//! A position in the object under validation.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::{Deref, RangeInclusive};

use evenkeel_schema::Quantity;
use serde_json::Value;

use super::names::Verdict;
use super::{Fault, Problem};
use crate::json::Json;

/// More than this tell the author nothing new.
const MAX_FAULTS: usize = 100;
/// Every value below a key has a copy of it in its path. No valid label or annotation has a longer one.
const MAX_KEY_BYTES: usize = 320;

/// A value, which may be absent, with the path at which faults are reported.
///
/// Checks of a value's form pass when it is absent. Chain them after [`At::need`] where it must be there.
#[derive(Clone)]
pub struct At<'a> {
    value: &'a Value,
    path: String,
    faults: &'a RefCell<Vec<Fault>>,
}

impl Deref for At<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

/// Moving about.
impl<'a> At<'a> {
    /// Runs `check` on `value`, and returns what it found.
    pub fn faults_of(value: &Value, check: impl FnOnce(&At)) -> Vec<Fault> {
        let faults = RefCell::default();
        check(&At { value, path: String::new(), faults: &faults });
        faults.into_inner()
    }

    pub fn value(&self) -> &'a Value {
        self.value
    }

    pub fn str(&self) -> &'a str {
        self.value.text()
    }

    /// The field at a dotted path below this.
    pub fn get(&self, path: &str) -> Self {
        Self { value: path.split('.').fold(self.value, |value, name| &value[name]), ..self.under(path) }
    }

    /// The same, if it is there.
    pub fn some(&self, path: &str) -> Option<Self> {
        (!path.split('.').fold(self.value, |value, name| &value[name]).is_null()).then(|| self.get(path))
    }

    /// The field `name`, which may itself hold dots.
    pub fn field(&self, name: &str) -> Self {
        Self { value: &self.value[name], ..self.under(abridged(name)) }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// What `check` finds here, without reporting it.
    pub fn trial(&self, check: impl FnOnce(&At)) -> Vec<Fault> {
        At::faults_of(self.value, |value| check(&value.at(&self.path)))
    }

    pub fn key(&self, key: &str) -> Self {
        Self { value: &self.value[key], path: format!("{}[{}]", self.path, abridged(key)), faults: self.faults }
    }

    pub fn index(&self, index: usize) -> Self {
        Self { value: &self.value[index], path: format!("{}[{index}]", self.path), faults: self.faults }
    }

    /// The items of the list at `path`.
    pub fn each(&self, path: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(path).list()
    }

    pub fn list(self) -> impl Iterator<Item = Self> {
        (0..self.value.items().len()).map(move |index| self.index(index))
    }

    /// The entries of this map.
    pub fn pairs(&self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value.entries().map(|(key, _)| (key.as_str(), self.key(key)))
    }

    /// This value, reported at a path below its own. Clients know some faults by paths that the JSON doesn't have.
    pub fn under(&self, path: &str) -> Self {
        let path = if self.path.is_empty() { path.to_owned() } else { format!("{}.{path}", self.path) };
        Self { value: self.value, path, faults: self.faults }
    }

    /// Another value, reported at this path.
    pub fn holding<'v>(&self, value: &'v Value) -> At<'v>
    where
        'a: 'v,
    {
        At { value, path: self.path.clone(), faults: self.faults }
    }

    /// This value, reported at a path from the root.
    pub fn at(&self, path: &str) -> Self {
        Self { value: self.value, path: path.to_owned(), faults: self.faults }
    }
}

/// Reporting.
impl At<'_> {
    pub fn report(&self, problem: Problem, detail: impl Into<String>) {
        let (fault, mut faults) = (Fault::new(&self.path, problem, detail), self.faults.borrow_mut());
        if faults.len() < MAX_FAULTS && !faults.contains(&fault) {
            faults.push(fault);
        }
    }

    /// Reports what a trial found.
    pub fn adopt(&self, faults: Vec<Fault>) {
        faults.into_iter().for_each(|fault| self.at(&fault.field).report(fault.problem, fault.detail));
    }

    pub fn required(&self, detail: impl Into<String>) {
        self.report(Problem::Required, detail);
    }

    pub fn forbidden(&self, detail: impl Into<String>) {
        self.report(Problem::Forbidden, detail);
    }

    pub fn invalid(&self, detail: impl Into<String>) {
        self.report(Problem::Invalid(self.value.clone()), detail);
    }

    /// For [`Rules::advise`](crate::Rules::advise), which shows only the path and `detail`.
    pub fn warn(&self, detail: impl Into<String>) {
        self.report(Problem::Forbidden, detail);
    }

    pub fn duplicate(&self) {
        self.report(Problem::Duplicate(self.value.clone()), "");
    }
}

/// Common checks.
impl At<'_> {
    /// Must not be absent or empty.
    pub fn need(&self) -> Option<&Self> {
        if self.is_blank() {
            self.required("");
            return None;
        }
        Some(self)
    }

    /// Each of these fields must not be absent or empty.
    pub fn need_all(&self, fields: &[&str]) {
        for field in fields {
            self.get(field).need();
        }
    }

    /// Must be there, and follow `rule`.
    pub fn must(&self, rule: impl Fn(&str) -> Verdict) {
        if self.need().is_some() {
            self.check(rule);
        }
    }

    /// Must be there, and be one of `allowed`.
    pub fn must_be(&self, allowed: &[&str]) {
        if self.is_blank() {
            self.required(supported(allowed));
        } else {
            self.one_of(allowed);
        }
    }

    pub fn check(&self, rule: impl Fn(&str) -> Verdict) {
        if let Some(Err(detail)) = self.as_str().map(rule) {
            self.invalid(detail);
        }
    }

    /// Applies `rule` to a text that belongs to this field, such as one of its keys.
    pub fn check_text(&self, text: &str, rule: impl Fn(&str) -> Verdict) {
        if let Err(detail) = rule(text) {
            self.report(Problem::Invalid(text.into()), detail);
        }
    }

    pub fn one_of(&self, allowed: &[&str]) {
        if self.as_str().is_some_and(|text| !allowed.contains(&text)) {
            self.report(Problem::Unsupported(self.value.clone()), supported(allowed));
        }
    }

    pub fn within(&self, range: RangeInclusive<i64>) {
        if self.as_i64().is_some_and(|number| !range.contains(&number)) {
            self.invalid(format!("must be between {} and {}, inclusive", range.start(), range.end()));
        }
    }

    pub fn at_least(&self, least: i64) {
        if self.as_i64().is_some_and(|number| number < least) {
            self.invalid(format!("must be greater than or equal to {least}"));
        }
    }

    /// None of these fields may be negative.
    pub fn non_negative(&self, fields: &[&str]) {
        fields.iter().filter_map(|field| self.some(field)).for_each(|field| field.at_least(0));
    }

    pub fn port(&self) {
        self.within(1..=65535);
    }

    pub fn max_bytes(&self, most: usize) {
        if self.text().len() > most {
            self.report(Problem::TooLong, format!("may not be more than {most} bytes"));
        }
    }

    pub fn max_items(&self, most: usize) {
        if self.items().len() > most {
            self.report(Problem::TooMany, format!("{}: must have at most {most} items", self.items().len()));
        }
    }

    /// Must be absent, for the reason given.
    pub fn absent(&self, reason: impl Into<String>) {
        if !self.is_null() {
            self.forbidden(reason);
        }
    }

    /// Each field at these dotted paths must be as it is in `old`.
    pub fn immutable(&self, old: &Value, paths: &[&str]) {
        for path in paths {
            let field = self.get(path);
            if *field != *path.split('.').fold(old, |value, name| &value[name]) {
                field.invalid("field is immutable");
            }
        }
    }

    /// The quantity here, or zero.
    pub fn quantity(&self) -> Quantity {
        Quantity::parse(self.text()).unwrap_or_default()
    }

    pub fn non_negative_quantity(&self) {
        if self.quantity().is_negative() {
            self.invalid("must be greater than or equal to 0");
        }
    }

    /// A field that differs from `old`, other than the `mutable` ones.
    pub fn changed_field(&self, old: &Value, mutable: &[&str]) -> Option<String> {
        let mut fields = self.entries().chain(old.entries()).map(|(field, _)| field);
        fields.find(|field| !mutable.contains(&field.as_str()) && self[field] != old[field]).cloned()
    }

    /// The first of these fields that is set. Any further one is a fault.
    pub fn choice<'n>(&self, fields: &[&'n str]) -> Option<(&'n str, Self)> {
        let mut set = fields.iter().filter_map(|name| Some((*name, self.some(name)?)));
        let (name, first) = set.next()?;
        set.for_each(|(_, other)| other.forbidden(format!("may not be set together with `{name}`")));
        Some((name, first))
    }
}

fn abridged(key: &str) -> &str {
    &key[..key.floor_char_boundary(MAX_KEY_BYTES)]
}

fn supported(allowed: &[&str]) -> String {
    format!("supported values: {}", allowed.iter().map(|value| format!("{value:?}")).collect::<Vec<_>>().join(", "))
}

/// The values seen so far, of those that must all differ.
#[derive(Default)]
pub struct Unique(HashSet<Value>);

impl Unique {
    pub fn add(&mut self, field: &At) {
        if !self.0.insert(field.value.clone()) {
            field.duplicate();
        }
    }

    pub fn has(&self, value: &Value) -> bool {
        self.0.contains(value)
    }
}
