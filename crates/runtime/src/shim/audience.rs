//! The clients that are attached to a container, each of which gets its output from then on.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, send, setsockopt, sockopt};

use crate::attach::END;
use crate::error::{Context, Error, Result};
use crate::protocol;

const MAX_ATTACHED: usize = 64;
/// For how long a client that takes no output may hold the container up.
const PATIENCE: Duration = Duration::from_secs(30);
/// More than a container can leave in its pipes.
const LAST_OUTPUT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Audience {
    sockets: Vec<OwnedFd>,
    /// Set while any of them is full.
    give_up_at: Option<Instant>,
}

impl Audience {
    /// Returns the client's end.
    pub(super) fn add(&mut self) -> Result<OwnedFd> {
        self.sockets.retain(|socket| !events(socket).contains(PollFlags::POLLHUP));
        if self.sockets.len() >= MAX_ATTACHED {
            return Err(Error::Refused(format!("{MAX_ATTACHED} clients are attached already")));
        }
        let (ours, theirs) = protocol::pair().to("create a socket")?;
        self.sockets.push(ours);
        Ok(theirs)
    }

    /// What to wait for before more output is read, if anything. The kernel calls a socket full well before it is, so
    /// one that isn't has room for a read of each stream.
    pub(super) fn obstacle(&mut self) -> Option<(PollFd<'_>, PollTimeout)> {
        loop {
            let Some(full) = self.sockets.iter().position(|socket| events(socket).is_empty()) else {
                self.give_up_at = None;
                return None;
            };
            let now = Instant::now();
            let left = self.give_up_at.get_or_insert(now + PATIENCE).saturating_duration_since(now);
            if !left.is_zero() {
                let timeout = PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::ZERO);
                return Some((PollFd::new(self.sockets[full].as_fd(), PollFlags::POLLOUT), timeout));
            }
            self.sockets.remove(full);
        }
    }

    /// Drops a client that can't take it, so that none sees output with a gap in it.
    pub(super) fn tell(&mut self, stream: u8, output: &[u8]) {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        self.sockets.retain(|socket| send(socket.as_raw_fd(), &[&[stream], output].concat(), flags).is_ok());
    }

    /// Lets the kernel keep all that is left, so that the container's end waits for no client.
    pub(super) fn make_room(&self) {
        for socket in &self.sockets {
            let _ = setsockopt(socket, sockopt::SndBufForce, &LAST_OUTPUT_BYTES)
                .or_else(|_| setsockopt(socket, sockopt::SndBuf, &LAST_OUTPUT_BYTES));
        }
    }

    pub(super) fn end(&mut self) {
        self.tell(END, &[]);
    }
}

/// Whether a socket is writable or has been hung up, now.
fn events(socket: &OwnedFd) -> PollFlags {
    let mut fds = [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)];
    let _ = poll(&mut fds, PollTimeout::ZERO);
    fds[0].revents().unwrap_or(PollFlags::empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_stops_reading_holds_output_up_and_then_is_dropped() {
        let mut audience = Audience::default();
        let (slow, quick) = (audience.add().unwrap(), audience.add().unwrap());
        let mut packet = [0; 20_000];
        for _ in 0..1000 {
            if audience.obstacle().is_none() {
                audience.tell(1, &[7; 16_384]);
                assert_eq!(nix::unistd::read(&quick, &mut packet), Ok(16_385));
            }
        }
        assert!(audience.obstacle().is_some() && audience.sockets.len() == 2);
        audience.give_up_at = Some(Instant::now());
        assert!(audience.obstacle().is_none());
        audience.end();
        assert_eq!((nix::unistd::read(&quick, &mut packet), packet[0]), (Ok(1), END));
        while let Ok(length @ 1..) = nix::unistd::read(&slow, &mut packet) {
            assert_eq!(length, 16_385);
        }
    }
}
