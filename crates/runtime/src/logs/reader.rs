use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;

use crate::container::blocking;
use crate::error::{Context, Result};
use crate::folder::{Folder, entries};
use crate::protocol::Connection;

const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogOptions {
    /// Waits for more output until the container ends.
    pub follow: bool,
    pub tail_lines: Option<usize>,
    pub since: Option<Timestamp>,
    /// Begins each line with its time.
    pub timestamps: bool,
    pub limit_bytes: Option<usize>,
}

/// Reads a container's output, both streams merged, across rotations.
#[derive(Debug)]
pub struct LogReader {
    cursor: Arc<Mutex<Cursor>>,
    bytes_left: usize,
    /// Speaks when the log has grown, and closes when it is complete.
    growth: Option<Connection>,
}

impl LogReader {
    pub(crate) async fn open(folder: Folder, options: LogOptions, growth: Option<Connection>) -> Result<Self> {
        let bytes_left = options.limit_bytes.unwrap_or(usize::MAX);
        let cursor = blocking(move || Cursor::open(folder, options)).await?;
        Ok(Self { cursor: Arc::new(Mutex::new(cursor)), bytes_left, growth })
    }

    /// The next bytes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        while self.bytes_left > 0 {
            let cursor = self.cursor.clone();
            let mut chunk = blocking(move || cursor.lock().unwrap_or_else(PoisonError::into_inner).read()).await?;
            if !chunk.is_empty() {
                chunk.truncate(self.bytes_left);
                self.bytes_left -= chunk.len();
                return Ok(Some(chunk));
            }
            let Some(growth) = &self.growth else { break };
            if growth.receive().await.to("follow the log")?.is_none() {
                self.growth = None;
            }
        }
        Ok(None)
    }
}

struct Entry<'a> {
    time: &'a [u8],
    ends_line: bool,
    text: &'a [u8],
}

fn parse(record: &[u8]) -> Option<Entry<'_>> {
    let mut fields = record.strip_suffix(b"\n")?.splitn(4, |byte| *byte == b' ');
    Some(Entry { time: fields.next()?, ends_line: fields.nth(1)? == b"F", text: fields.next()? })
}

#[derive(Debug)]
struct Cursor {
    folder: Folder,
    /// As records write it. The format has a fixed width, so it sorts as text.
    since: Vec<u8>,
    timestamps: bool,
    file: Option<BufReader<File>>,
    next_number: u64,
    /// The record being read, which the shim may be halfway through writing.
    record: Vec<u8>,
    mid_line: bool,
}

impl Cursor {
    fn open(folder: Folder, options: LogOptions) -> Result<Self> {
        let mut cursor = Self {
            folder,
            since: options.since.map(|time| format!("{time:.9}").into_bytes()).unwrap_or_default(),
            timestamps: options.timestamps,
            file: None,
            next_number: 0,
            record: Vec::new(),
            mid_line: false,
        };
        if let Some(mut wanted) = options.tail_lines {
            for number in cursor.numbers()?.into_iter().rev() {
                let Some(mut file) = cursor.open_file(number)? else { break };
                wanted -= seek_to_tail(&mut file, wanted).to("read the log")?;
                (cursor.file, cursor.next_number) = (Some(file), number + 1);
                if wanted == 0 {
                    break;
                }
            }
        }
        Ok(cursor)
    }

    fn numbers(&self) -> Result<Vec<u64>> {
        let number = |path: &std::path::PathBuf| path.file_name()?.to_str()?.strip_prefix("log.")?.parse().ok();
        let mut numbers: Vec<u64> = entries(&self.folder.0)?.iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn open_file(&self, number: u64) -> Result<Option<BufReader<File>>> {
        match File::open(super::file(&self.folder, number)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => Ok(Some(BufReader::new(file.to("open the log")?))),
        }
    }

    /// What can be read without waiting; empty if nothing.
    fn read(&mut self) -> Result<Vec<u8>> {
        let mut chunk = Vec::new();
        loop {
            // Looked for first: once a successor exists, the end of the present file is final.
            let successor = self.numbers()?.into_iter().find(|number| *number >= self.next_number);
            self.read_file(&mut chunk).to("read the log")?;
            let Some(number) = successor.filter(|_| chunk.is_empty()) else { return Ok(chunk) };
            (self.file, self.next_number) = (self.open_file(number)?, number + 1);
            self.record.clear();
        }
    }

    fn read_file(&mut self, chunk: &mut Vec<u8>) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        while chunk.len() < CHUNK_BYTES && file.read_until(b'\n', &mut self.record)? > 0 && self.record.ends_with(b"\n")
        {
            if let Some(entry) = parse(&self.record).filter(|entry| entry.time >= &self.since[..]) {
                if self.timestamps && !self.mid_line {
                    chunk.extend_from_slice(entry.time);
                    chunk.push(b' ');
                }
                chunk.extend_from_slice(entry.text);
                chunk.extend(entry.ends_line.then_some(b'\n'));
                self.mid_line = !entry.ends_line;
            }
            self.record.clear();
        }
        Ok(())
    }
}

/// Moves to the start of the last `wanted` lines of output, and says how many the file had to give.
fn seek_to_tail(file: &mut BufReader<File>, wanted: usize) -> io::Result<usize> {
    let (mut starts, mut offset, mut record, mut mid_line) = (VecDeque::new(), 0, Vec::new(), false);
    while file.read_until(b'\n', &mut record)? > 0 && record.ends_with(b"\n") {
        if !mid_line {
            starts.push_back(offset);
        }
        if starts.len() > wanted {
            starts.pop_front();
        }
        mid_line = parse(&record).is_some_and(|entry| !entry.ends_line);
        offset += record.len() as u64;
        record.clear();
    }
    file.seek(SeekFrom::Start(starts.front().copied().unwrap_or(offset)))?;
    Ok(starts.len())
}
