//! A container's output on disk: files `log.0`, `log.1`, ... of which only the newest few are kept.
//!
//! Each record is a line `TIME STREAM MARK TEXT`. The mark is `F` if the output's line ended there, and `P` if it goes
//! on in a later record.

mod reader;
mod writer;

use std::path::PathBuf;

pub use reader::{LogOptions, LogReader};
pub(crate) use writer::LogWriter;

use crate::folder::Folder;

fn file(folder: &Folder, number: u64) -> PathBuf {
    folder.join(format!("log.{number}"))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    async fn read(folder: &Folder, options: LogOptions) -> String {
        let mut reader = LogReader::open(folder.clone(), options, None).await.unwrap();
        let mut all = Vec::new();
        while let Some(bytes) = reader.next().await.unwrap() {
            all.extend(bytes);
        }
        String::from_utf8(all).unwrap()
    }

    #[tokio::test]
    async fn options_select_what_is_read() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder(dir.path().into());
        let mut writer = LogWriter::new(folder.clone());
        writer.write("stdout", b"one\n\ntw", second(1));
        writer.write("stdout", b"o\n", second(2));
        writer.write("stderr", b"no end", second(3));
        let all = LogOptions::default();
        for (options, expected) in [
            (all.clone(), "one\n\ntwo\nno end"),
            (LogOptions { tail_lines: Some(0), ..all }, ""),
            (LogOptions { tail_lines: Some(2), ..all }, "two\nno end"),
            (LogOptions { tail_lines: Some(99), ..all }, "one\n\ntwo\nno end"),
            (LogOptions { since: Some(second(3)), ..all }, "no end"),
            (LogOptions { limit_bytes: Some(2), ..all }, "on"),
            (
                LogOptions { timestamps: true, tail_lines: Some(2), ..all },
                "1970-01-01T00:00:01.000000000Z two\n1970-01-01T00:00:03.000000000Z no end",
            ),
        ] {
            assert_eq!(read(&folder, options.clone()).await, expected, "{options:?}");
        }
    }

    #[tokio::test]
    async fn old_files_go_and_reading_crosses_the_rest() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder(dir.path().into());
        let mut writer = LogWriter::new(folder.clone());
        writer.file_bytes = 80;
        for line in 10..30 {
            writer.write("stdout", format!("{line}\n").as_bytes(), second(line));
        }
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 5);
        assert_eq!(read(&folder, LogOptions::default()).await, (20..30).map(|n| format!("{n}\n")).collect::<String>());
        assert_eq!(read(&folder, LogOptions { tail_lines: Some(3), ..LogOptions::default() }).await, "27\n28\n29\n");
    }
}
