use std::fs::{self, File};
use std::io::{self, Write};

use jiff::Timestamp;

use crate::folder::Folder;

const FILE_BYTES: usize = 10 << 20;
const FILES: u64 = 5;

pub(crate) struct LogWriter {
    folder: Folder,
    pub(super) file_bytes: usize,
    file: Option<File>,
    written: usize,
    next_number: u64,
}

impl LogWriter {
    pub(crate) fn new(folder: Folder) -> Self {
        Self { folder, file_bytes: FILE_BYTES, file: None, written: 0, next_number: 0 }
    }

    /// Output that can't be stored is dropped: a full disk must not block the container.
    pub(crate) fn write(&mut self, stream: &str, output: &[u8], now: Timestamp) {
        let prefix = format!("{now:.9} {stream} ");
        let mut records = Vec::new();
        for line in output.split_inclusive(|byte| *byte == b'\n') {
            let (mark, text) = line.strip_suffix(b"\n").map_or((b"P ", line), |text| (b"F ", text));
            for part in [prefix.as_bytes(), mark, text, b"\n"] {
                records.extend_from_slice(part);
            }
        }
        let _ = self.append(&records);
    }

    fn append(&mut self, records: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) if self.written < self.file_bytes => file,
            slot => {
                if let Some(oldest) = self.next_number.checked_sub(FILES) {
                    let _ = fs::remove_file(super::file(&self.folder, oldest));
                }
                let file =
                    File::options().create(true).append(true).open(super::file(&self.folder, self.next_number))?;
                self.next_number += 1;
                self.written = 0;
                slot.insert(file)
            }
        };
        match file.write_all(records) {
            Ok(()) => self.written += records.len(),
            // Half a record would swallow the next one.
            Err(_) => file.set_len(self.written as u64)?,
        }
        Ok(())
    }
}
