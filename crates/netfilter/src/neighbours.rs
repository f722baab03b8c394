//! Permanent pairs of an IP address and a hardware address.

use std::net::Ipv4Addr;

use libc::{NDA_DST, NDA_LLADDR};
use nix::errno::Errno;

use crate::error::tolerate;
use crate::message::{CREATE, DUMP, Message, REPLACE, field, find};
use crate::{Error, Links};

/// The size of `struct ndmsg`.
const HEADER: usize = 12;

/// Where a pair is kept, by its address family.
#[derive(Clone, Copy)]
pub(crate) enum Book {
    /// Gives a next hop's hardware address.
    Arp = 2,
    /// Gives the node at which a tunnel finds a hardware address.
    Forwarding = 7,
}

impl Links {
    pub(crate) fn set_neighbour(
        &mut self,
        book: Book,
        link: u32,
        address: Ipv4Addr,
        hardware: [u8; 6],
    ) -> Result<(), Error> {
        let action = format!("add the neighbour {address}");
        let mut message = Message::new(action, libc::RTM_NEWNEIGH, CREATE | REPLACE, &header(book, link));
        self.0.execute(message.bytes(NDA_DST, &address.octets()).bytes(NDA_LLADDR, &hardware))
    }

    pub(crate) fn remove_neighbour(
        &mut self,
        book: Book,
        link: u32,
        address: Ipv4Addr,
        hardware: [u8; 6],
    ) -> Result<(), Error> {
        let mut message =
            Message::new(format!("remove the neighbour {address}"), libc::RTM_DELNEIGH, 0, &header(book, link));
        tolerate(Errno::ENOENT, self.0.execute(message.bytes(NDA_DST, &address.octets()).bytes(NDA_LLADDR, &hardware)))
    }

    pub(crate) fn neighbours(&mut self, book: Book, link: u32) -> Result<Vec<(Ipv4Addr, [u8; 6])>, Error> {
        let mut request = Message::new("list neighbours", libc::RTM_GETNEIGH, DUMP, &[book as u8]);
        let pair = |entry: &[u8]| {
            let (on, state) = (u32::from_ne_bytes(field(entry, 4)?), u16::from_ne_bytes(field(entry, 8)?));
            let attributes = entry.get(HEADER..).filter(|_| on == link && state & libc::NUD_PERMANENT != 0)?;
            Some((field::<4>(find(attributes, &[NDA_DST])?, 0)?.into(), field(find(attributes, &[NDA_LLADDR])?, 0)?))
        };
        let mut found = Vec::new();
        self.0.query(request.raw(&[0; HEADER - 1]), |entry| found.extend(pair(entry)))?;
        Ok(found)
    }
}

fn header(book: Book, link: u32) -> Vec<u8> {
    let flags = if matches!(book, Book::Forwarding) { libc::NTF_SELF } else { 0 };
    [&[book as u8, 0, 0, 0][..], &link.to_ne_bytes(), &libc::NUD_PERMANENT.to_ne_bytes(), &[flags, 0]].concat()
}
