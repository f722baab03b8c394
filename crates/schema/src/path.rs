//! Where a walk is, kept on the stack and spelled out only when there is something to report.

use std::fmt;

/// A report holds no more paths than this, and no more of each name, whatever the input.
const MAX_REPORTED: usize = 100;
const MAX_NAME_CHARS: usize = 128;

#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    pub(crate) fn report_to(&self, report: &mut Vec<String>) {
        if report.len() < MAX_REPORTED {
            report.push(self.to_string());
        }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Self::Root, name) => write!(f, "{name:.MAX_NAME_CHARS$}"),
            Self::Field(parent, name) => write!(f, "{parent}.{name:.MAX_NAME_CHARS$}"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
