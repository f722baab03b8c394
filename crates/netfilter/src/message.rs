//! Netlink's framing: a header, a fixed part, then attributes.

pub(crate) const HEADER: usize = 16;

pub(crate) const ACK: u16 = 0x4;
pub(crate) const REPLACE: u16 = 0x100;
pub(crate) const EXCLUSIVE: u16 = 0x200;
pub(crate) const DUMP: u16 = 0x300;
pub(crate) const CREATE: u16 = 0x400;
pub(crate) const APPEND: u16 = 0x800;
const REQUEST: u16 = 0x1;
const NESTED: u16 = 0x8000;

/// A request under construction.
pub(crate) struct Message {
    /// Completes "cannot …" if the kernel refuses.
    pub(crate) action: String,
    kind: u16,
    flags: u16,
    body: Vec<u8>,
    oversized: bool,
}

impl Message {
    pub(crate) fn new(action: impl Into<String>, kind: u16, flags: u16, fixed: &[u8]) -> Self {
        Self { action: action.into(), kind, flags, body: fixed.to_vec(), oversized: false }
    }

    /// A copy that has `start`'s body in place of its first `length` bytes.
    pub(crate) fn starting_with(&self, start: &Self, length: usize) -> Self {
        let body = [&start.body, self.body.get(length..).unwrap_or_default()].concat();
        Self { action: self.action.clone(), body, ..*self }
    }

    pub(crate) fn body_length(&self) -> usize {
        self.body.len()
    }

    /// Bytes that are not an attribute.
    pub(crate) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.body.extend_from_slice(bytes);
        self
    }

    pub(crate) fn bytes(&mut self, kind: u16, value: &[u8]) -> &mut Self {
        self.attribute(kind, |message| message.raw(value))
    }

    pub(crate) fn text(&mut self, kind: u16, value: &str) -> &mut Self {
        self.attribute(kind, |message| message.raw(value.as_bytes()).raw(&[0]))
    }

    /// Routing's integers are in the host's byte order.
    pub(crate) fn native(&mut self, kind: u16, value: u32) -> &mut Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    /// Netfilter's integers are big-endian.
    pub(crate) fn big(&mut self, kind: u16, value: u32) -> &mut Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(crate) fn millis(&mut self, kind: u16, time: std::time::Duration) -> &mut Self {
        self.bytes(kind, &u64::try_from(time.as_millis()).unwrap_or(u64::MAX).to_be_bytes())
    }

    pub(crate) fn nest(&mut self, kind: u16, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.attribute(kind | NESTED, fill)
    }

    fn attribute(&mut self, kind: u16, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.body.len();
        fill(self.raw(&[0, 0]).raw(&kind.to_ne_bytes()));
        match u16::try_from(self.body.len() - start) {
            Ok(length) => self.body[start..start + 2].copy_from_slice(&length.to_ne_bytes()),
            Err(_) => self.oversized = true,
        }
        self.body.resize(self.body.len().next_multiple_of(4), 0);
        self
    }

    /// Appends the message to `out`, unless something in it was too long for its length field.
    pub(crate) fn encode(&self, sequence: u32, more_flags: u16, out: &mut Vec<u8>) -> Option<()> {
        let length = u32::try_from(HEADER + self.body.len()).ok().filter(|_| !self.oversized)?;
        out.extend(length.to_ne_bytes());
        out.extend(self.kind.to_ne_bytes());
        out.extend((self.flags | more_flags | REQUEST).to_ne_bytes());
        out.extend(sequence.to_ne_bytes());
        out.extend([0; 4]);
        out.extend(&self.body);
        Some(())
    }
}

/// The `N` bytes at `offset`.
pub(crate) fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// As [`find`], for a string.
pub(crate) fn text<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a str> {
    Some(str::from_utf8(find(attributes, path)?).ok()?.trim_end_matches('\0'))
}

/// The kind and value of each attribute.
pub(crate) fn each(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let length = usize::from(u16::from_ne_bytes(field(rest, 0)?));
        let attribute = (u16::from_ne_bytes(field(rest, 2)?) & 0x3fff, rest.get(4..length)?);
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(attribute)
    })
}

/// The value of the attribute at the end of `path`, each step of which is nested in the one before.
pub(crate) fn find<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |within, wanted| Some(each(within).find(|(kind, _)| kind == wanted)?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_found_again_and_truncation_is_harmless() {
        let mut message = Message::new("", 0, 0, &[]);
        message.text(1, "ab").nest(2, |inner| inner.bytes(1, &[9]).big(3, 7));
        assert_eq!(find(&message.body, &[1]), Some(&b"ab\0"[..]));
        assert_eq!(find(&message.body, &[2, 3]), Some(&[0, 0, 0, 7][..]));
        assert_eq!(find(&message.body, &[3]), None);
        for length in 0..message.body.len() {
            assert_eq!(find(&message.body[..length], &[2, 3]), None);
        }
    }

    #[test]
    fn an_oversized_attribute_is_never_sent() {
        let mut message = Message::new("", 0, 0, &[]);
        message.bytes(1, &vec![0; 70_000]);
        assert_eq!(message.encode(1, 0, &mut Vec::new()), None);
    }
}
