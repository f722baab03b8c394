//! Keeps a page's links to its own server below the proxy's path. The page passes as it comes, a tag at a time.

use std::net::SocketAddr;
use std::ops::Range;

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use super::path;
use crate::http::{BoxError, MediaType, Response, boxed};

pub(super) const HTML: &str = "text/html";
/// A longer tag passes as it is.
const MAX_TAG_BYTES: usize = 16 << 10;
const LINKS: [&str; 8] = ["action", "background", "cite", "data", "formaction", "href", "poster", "src"];
/// What begins text that holds no tags, and what ends it.
const VERBATIM: [(&str, &str); 4] =
    [("<!--", "-->"), ("<script", "</script"), ("<style", "</style"), ("<textarea", "</textarea")];

/// Any answer but a whole, uncompressed page stays as it is.
pub(super) fn rewrite(mut answer: Response, prefix: &str, address: SocketAddr) -> Response {
    let media = answer.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if !media.is_some_and(|media| MediaType(media).essence().eq_ignore_ascii_case(HTML))
        || answer.headers().contains_key(CONTENT_ENCODING)
        || [StatusCode::SWITCHING_PROTOCOLS, StatusCode::PARTIAL_CONTENT].contains(&answer.status())
    {
        return answer;
    }
    answer.headers_mut().remove(CONTENT_LENGTH);
    answer.map(|body| {
        let start = Some((body.into_data_stream(), Page::new(prefix, address)));
        let pieces = stream::try_unfold(start, async |state| {
            let Some((mut pieces, mut page)) = state else { return Ok::<_, BoxError>(None) };
            Ok(Some(match pieces.try_next().await? {
                Some(piece) => (page.push(&piece), Some((pieces, page))),
                None => (page.held, None),
            }))
        });
        boxed(StreamBody::new(pieces.map_ok(|piece| Frame::data(Bytes::from(piece)))))
    })
}

struct Page {
    prefix: String,
    address: SocketAddr,
    /// The beginning of a tag, or of what ends verbatim text.
    held: Vec<u8>,
    place: Place,
    /// Of the held tag's attributes that are links.
    values: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
enum Place {
    Text,
    Verbatim {
        until: &'static str,
    },
    Tag,
    /// After an `=`.
    BeforeValue {
        is_link: bool,
    },
    Value {
        is_link: bool,
        start: usize,
        quote: Option<u8>,
    },
}

impl Page {
    fn new(prefix: &str, address: SocketAddr) -> Self {
        // The client wrote the prefix, and it must not end the attribute that it is put in.
        let escape = |it: char| if "\"'<>&`".contains(it) { format!("%{:02X}", u32::from(it)) } else { it.into() };
        let prefix = prefix.chars().map(escape).collect();
        Self { prefix, address, held: Vec::new(), place: Place::Text, values: Vec::new() }
    }

    /// What can be sent now.
    fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(piece.len());
        for &byte in piece {
            self.held.push(byte);
            self.place = self.after(byte);
            match self.place {
                Place::Text => self.release(&mut out),
                Place::Verbatim { until } if self.held.len() > until.len() => self.release_but(until.len(), &mut out),
                _ if self.held.len() > MAX_TAG_BYTES => {
                    self.values.clear();
                    self.release(&mut out);
                    self.place = Place::Text;
                }
                _ => {}
            }
        }
        out
    }

    /// Where the page is after `byte`, which is the last that is held.
    fn after(&mut self, byte: u8) -> Place {
        let at = self.held.len() - 1;
        match self.place {
            Place::Text if byte == b'<' => Place::Tag,
            Place::Verbatim { until } if ends_with(&self.held, until) => Place::Text,
            Place::Tag if at == 1 && !byte.is_ascii_alphabetic() && byte != b'!' => Place::Text,
            Place::Tag if self.held == VERBATIM[0].0.as_bytes() => Place::Verbatim { until: VERBATIM[0].1 },
            Place::Tag | Place::BeforeValue { .. } if byte == b'>' => self.after_tag(),
            Place::Tag if byte == b'=' => {
                let name = self.held[..at]
                    .trim_ascii_end()
                    .rsplit(|it| it.is_ascii_whitespace() || b"\"'=".contains(it))
                    .next();
                let is_link = LINKS.iter().any(|link| link.as_bytes().eq_ignore_ascii_case(name.unwrap_or_default()));
                Place::BeforeValue { is_link }
            }
            Place::BeforeValue { is_link } if !byte.is_ascii_whitespace() => {
                let quote = Some(byte).filter(|it| b"\"'".contains(it));
                Place::Value { is_link, start: at + usize::from(quote.is_some()), quote }
            }
            Place::Value { is_link, start, quote }
                if quote.map_or(byte.is_ascii_whitespace() || byte == b'>', |quote| quote == byte) =>
            {
                self.values.extend(is_link.then_some(start..at));
                if byte == b'>' { self.after_tag() } else { Place::Tag }
            }
            place => place,
        }
    }

    fn after_tag(&self) -> Place {
        let name = self.held.split(|it| it.is_ascii_whitespace() || *it == b'>').next().unwrap_or_default();
        let verbatim = VERBATIM.iter().find(|(start, _)| start.as_bytes().eq_ignore_ascii_case(name));
        verbatim.map_or(Place::Text, |(_, until)| Place::Verbatim { until })
    }

    fn release(&mut self, out: &mut Vec<u8>) {
        self.release_but(0, out);
    }

    /// Sends all that is held but its last `kept` bytes, or all of a tag that has links.
    fn release_but(&mut self, kept: usize, out: &mut Vec<u8>) {
        let (mut sent, end) = (0, self.held.len() - if self.values.is_empty() { kept } else { 0 });
        for value in std::mem::take(&mut self.values) {
            if let Some(link) = str::from_utf8(&self.held[value.clone()]).ok().and_then(|link| self.moved(link)) {
                out.extend([&self.held[sent..value.start], link.as_bytes()].concat());
                sent = value.end;
            }
        }
        out.extend(self.held.drain(..end).skip(sent));
    }

    /// `None` for a link that is relative, or to another server.
    fn moved(&self, link: &str) -> Option<String> {
        let is_absolute = ["/", "http://", "https://"].iter().any(|start| link.starts_with(start));
        Some(path::with_prefix(&self.prefix, &is_absolute.then(|| path::resolve("/", link, self.address))??))
    }
}

fn ends_with(bytes: &[u8], end: &str) -> bool {
    bytes[bytes.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(prefix: &str, text: &[u8], piece: usize) -> Vec<u8> {
        let mut page = Page::new(prefix, ([10, 0, 0, 1], 80).into());
        let sent: Vec<u8> = text.chunks(piece).flat_map(|piece| page.push(piece)).collect();
        assert!(page.held.len() <= MAX_TAG_BYTES);
        [sent, page.held].concat()
    }

    #[test]
    fn only_links_to_the_server_itself_move() {
        // `^` marks where the prefix goes.
        for marked in [
            r#"<a href="^/a?b=/c">href="/d"</a>"#,
            r#"<IMG alt='a>b src="/x"' SRC = '^/a'><form action=^/b><a href=^/ id=/c>"#,
            r#"<a href="a"><a href="//other/"><a href="/p/a"><a href=""><a data-href="/a"><a href="mailto:a@b">"#,
            r#"<script src="^/a">"<a href='/b'>"</SCRIPT><!-- > <a href="/c"> --><a href="^/d">"#,
            r#"<!DOCTYPE html>1 < 2 src="/a" <a href="^/b"><a href="/cut"#,
        ] {
            for piece in [1, 7, 1000] {
                let found = passed("/p", marked.replace('^', "").as_bytes(), piece);
                assert_eq!(String::from_utf8_lossy(&found), marked.replace('^', "/p"));
            }
        }
        assert_eq!(passed("/p'", b"<a href='http://10.0.0.1:80/a'>", 1), b"<a href='/p%27/a'>");
    }

    #[test]
    fn nothing_else_changes_in_any_page() {
        let long = "a".repeat(MAX_TAG_BYTES);
        let words = ["<", ">", "<a", " ", "href", "=", "\"", "'", "/a", "<script", "</script", "<!--", "-->", "é"];
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text: Vec<_> = (0..40).map(|_| words[random.usize(..words.len())]).collect();
            text.insert(random.usize(..40), if seed % 100 == 0 { &long } else { " <a href=" });
            let found = String::from_utf8(passed("/^", text.concat().as_bytes(), random.usize(1..9))).unwrap();
            assert_eq!(found.replace("/^", ""), text.concat(), "seed {seed}");
        }
    }
}
