//! The build's log, whose end is kept for the Build's status.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, Write};

const TAIL_BYTES: usize = 600;

#[derive(Default)]
pub(crate) struct Log {
    tail: RefCell<Vec<u8>>,
}

impl Log {
    pub(crate) fn say(&self, text: impl Display) {
        let is_mid_line = self.tail.borrow().last().is_some_and(|last| *last != b'\n');
        // There is nowhere else to tell of a log that can't be written.
        let _ = { self }.write_all(format!("{}{text}\n", if is_mid_line { "\n" } else { "" }).as_bytes());
    }

    /// Without the characters that would take much room in JSON.
    pub(crate) fn tail(&self) -> String {
        String::from_utf8_lossy(&self.tail.borrow()).chars().filter(|c| !c.is_control() || *c == '\n').collect()
    }
}

impl Write for &Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut tail = self.tail.borrow_mut();
        tail.extend(bytes);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
        io::stdout().write_all(bytes).and_then(|()| self.flush()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
