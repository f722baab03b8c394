//! Evenkeel as a later version, for the tests of upgrades. They append a line to this program, and so make one release of it
//! after another:
//!
//! ```text
//! test-release VERSION DATA-FORMAT FAULT PROCESS
//! ```
//!
//! A fault strikes only in a real cluster, so that the release passes the checks on a copy of the data.

use std::io::{Read, Seek, SeekFrom, Write};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use evenkeel::Build;

/// The table goes with the program that made it.
const DROP_SERVICES: &str = "add table ip fault { flags owner; }
add chain ip fault in { type filter hook prerouting priority -300; }
add rule ip fault in ip daddr 172.30.0.0/16 ip daddr != 172.30.0.10 drop\n";

fn main() -> Result<ExitCode> {
    // A canary is run through the loader, so it can't find its own file.
    if std::env::args().any(|it| it == "serve-demo") {
        return Ok(evenkeel::main(Build::THIS));
    }
    let (mut program, mut end) = (std::fs::File::open("/proc/self/exe")?, Vec::new());
    program.seek(SeekFrom::End(-100)).and_then(|_| program.read_to_end(&mut end))?;
    let line = String::from_utf8_lossy(&end).rsplit_once("test-release ").context("no line was appended")?.1.to_owned();
    let [version, format, fault, process] = line.leak().split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("the line is wrong")
    };
    let is_heir = std::env::var("EVENKEEL_HEIR").is_ok_and(|id| id == std::process::id().to_string());
    let own = if is_heir { Some("supervisor".into()) } else { std::env::args().nth(2) };
    let is_real = std::fs::read_to_string("/proc/self/net/dev").is_ok_and(|links| links.contains("eth0"));
    let _helper = match Some(fault).filter(|_| is_real && own.as_deref() == Some(process)) {
        Some("exits") => bail!("this release exits"),
        Some("hangs") => loop {
            std::thread::sleep(Duration::from_secs(3600));
        },
        Some("drops-services") => {
            let nft = Command::new("nft").arg("-i").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
            nft.stdin.as_ref().context("no input")?.write_all(DROP_SERVICES.as_bytes())?;
            Some(nft)
        }
        Some("syncs-slowly") => {
            let script = format!(
                "id=$(pgrep -nf -P {} 'process control'); kill -STOP $id; echo; sleep 5; kill -CONT $id",
                nix::unistd::getppid()
            );
            let mut pause =
                Command::new("sh").args(["-c", &script]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
            pause.stdout.as_mut().context("no output")?.read_exact(&mut [0])?;
            Some(pause)
        }
        _ => None,
    };
    Ok(evenkeel::main(Build { version, data_format: format.parse()? }))
}
