//! Each part's log, as `logs/PART.log` in the data directory. The supervisor writes them all, since two of its children
//! can't reach that folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub const FOLDER: &str = "logs";
/// At this size a file becomes `PART.log.1`, in the place of the last.
const FILE_BYTES: u64 = 1 << 20;

/// A line that the disk refuses is lost.
pub(crate) fn append(dir: &Path, part: &str, text: &str) {
    let _ = write(&dir.join(FOLDER), part, text);
}

fn write(folder: &Path, part: &str, text: &str) -> io::Result<()> {
    let path = folder.join(format!("{part}.log"));
    match fs::metadata(&path) {
        Ok(found) if found.len() >= FILE_BYTES => fs::rename(&path, path.with_added_extension("1"))?,
        Ok(_) => {}
        Err(_) => DirBuilder::new().recursive(true).mode(0o700).create(folder)?,
    }
    // The text may quote a user, who must not be able to begin a line.
    let line = format!("{:.6} {}\n", jiff::Timestamp::now(), text.trim().replace(char::is_control, " "));
    File::options().append(true).create(true).mode(0o600).open(path)?.write_all(line.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_bounded_and_has_one_line_for_each_text() {
        let dir = tempfile::tempdir().unwrap();
        (0..3000).for_each(|number| append(dir.path(), "dns", &format!("{number}\n{:1000}.\n", "")));
        let read = |name| fs::read_to_string(dir.path().join(FOLDER).join(name)).unwrap();
        let kept = read("dns.log.1") + &read("dns.log");
        let numbers: Vec<u32> = kept.lines().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
        assert!((1000..2100).contains(&numbers.len()), "{}", numbers.len());
        assert_eq!(numbers, Vec::from_iter(numbers[0]..3000));
    }
}
