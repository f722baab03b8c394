//! A Git server on all of the sandbox's addresses, and its repositories.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{root, sandbox, wait};

const PORT: u16 = 8418;

pub(crate) fn serve() -> Result<Running> {
    let mut command = Command::new("python3");
    command.arg(root().join("e2e/scripts/git_server.py")).arg(sandbox::scratch("git")?).arg(PORT.to_string());
    let server = Running::server("git", &mut command)?;
    wait::until("the Git server", || Ok(TcpStream::connect(("127.0.0.1", PORT))?)).map(|_| server)
}

pub(crate) struct Repository {
    name: &'static str,
    pub(crate) folder: PathBuf,
}

impl Repository {
    pub(crate) fn new(name: &'static str) -> Result<Self> {
        let this = Self { name, folder: sandbox::scratch("git")?.join(name) };
        fs::create_dir_all(&this.folder)?;
        this.git("init --initial-branch=main").map(|_| this)
    }

    /// As pods reach it.
    pub(crate) fn url(&self) -> String {
        self.url_at(sandbox::ADDRESS)
    }

    pub(crate) fn url_at(&self, host: &str) -> String {
        format!("http://{host}:{PORT}/{}", self.name)
    }

    pub(crate) fn git(&self, line: &str) -> Result<String> {
        words(&format!("git -c user.name=Tests -c user.email=tests@example.com {line}"))
            .current_dir(&self.folder)
            .succeeds()
    }

    /// Writes these files and commits all. Returns the commit.
    pub(crate) fn commit(&self, files: &[(&str, &str)]) -> Result<String> {
        for (path, text) in files.iter().map(|(path, text)| (self.folder.join(path), text)) {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)?;
        }
        self.git("add --all")?;
        self.git("commit --allow-empty --message=Change")?;
        self.git("rev-parse HEAD")
    }
}
