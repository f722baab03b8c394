//! URLs: absolute ones, and absolute paths.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Answer, Library, read_texts};
use crate::budget::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Val::{self, Bool, Str};
use crate::value::{Entries, insert};

const ESCAPED_IN_PATHS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

pub(super) const LIBRARY: Library = Library {
    signatures: &[
        "url: string > URL",
        "isURL: string > bool",
        ".getScheme .getHost .getHostname .getPort .getEscapedPath: URL > string",
        ".getQuery: URL > {string,[string]}",
    ],
    call,
};

#[derive(PartialEq)]
pub(crate) struct Url {
    scheme: String,
    user: String,
    /// With its port.
    host: String,
    path: String,
    query: String,
    fragment: String,
}

fn call<'a>(name: &str, arguments: &[Val<'a>], meter: &Meter) -> Answer<'a> {
    read_texts(arguments, meter)?;
    let url = match (name, arguments) {
        ("isURL", [Str(text)]) => return Ok(Some(Bool(Url::parse(text).is_some()))),
        ("url", [Str(text)]) => {
            meter.values(6)?;
            let url = Url::parse(text).ok_or_else(|| EvalError::malformed(text, "an absolute URL or path"))?;
            return Ok(Some(Val::Url(url.into())));
        }
        (_, [Val::Url(url)]) => url,
        _ => return Ok(None),
    };
    meter.bytes(url.size())?;
    Ok(Some(match name {
        ".getScheme" => Val::text(&*url.scheme),
        ".getHost" => Val::text(&*url.host),
        ".getHostname" => Val::text(url.name_and_port().0.trim_start_matches('[').trim_end_matches(']')),
        ".getPort" => Val::text(url.name_and_port().1),
        ".getEscapedPath" => Val::text(utf8_percent_encode(&url.path, ESCAPED_IN_PATHS).to_string()),
        ".getQuery" => url.parameters(meter)?,
        _ => return Ok(None),
    }))
}

impl Url {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (located, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (scheme, rest) = if located.starts_with('/') { ("", located) } else { located.split_once(':')? };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", if rest.starts_with('/') { rest } else { "" }),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let [scheme, user, host, path, query, fragment] =
            [&scheme.to_ascii_lowercase(), user, host, path, query, fragment].map(str::to_owned);
        let url = Self { scheme, user, host, path, query, fragment };
        let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        let valid = located.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
            && url.scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
            && !text.contains(|c: char| c.is_ascii_control())
            && !authority.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && url.host.starts_with('[') == url.name_and_port().0.ends_with(']')
            && url.name_and_port().1.bytes().all(|byte| byte.is_ascii_digit())
            && located.split('%').skip(1).all(is_escape);
        valid.then_some(url)
    }

    pub(crate) fn size(&self) -> usize {
        [&self.scheme, &self.user, &self.host, &self.path, &self.query, &self.fragment].map(String::len).iter().sum()
    }

    fn name_and_port(&self) -> (&str, &str) {
        self.host.rsplit_once(':').filter(|_| !self.host.ends_with(']')).unwrap_or((&self.host, ""))
    }

    fn parameters<'a>(&self, meter: &Meter) -> Outcome<Val<'a>> {
        let (mut lists, mut entries) = (BTreeMap::<_, Vec<_>>::new(), Entries::new());
        for (name, value) in form_urlencoded::parse(self.query.as_bytes()) {
            meter.values(4)?;
            lists.entry(name).or_default().push(Val::text(value));
        }
        for (name, values) in lists {
            insert(&mut entries, Val::text(name), Val::list(values), meter)?;
        }
        Ok(Val::map(entries))
    }
}
