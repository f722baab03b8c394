//! What the user asked of `join`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_pki::JoinToken;

use crate::options::{Options, SERVERS_OWN};

pub(crate) const TOKEN_VARIABLE: &str = "EVENKEEL_TOKEN";
const API_PORT: u16 = 6443;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The server, as in https://HOST:6443 [default: the one that this node has joined]
    #[arg(env = "EVENKEEL_URL")]
    url: Option<String>,
    /// What `evenkeel token` printed. Only the first start needs it
    #[arg(long, env = TOKEN_VARIABLE, hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token, which keeps it out of `ps`
    #[arg(long, env = "EVENKEEL_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Join as a further server, with a token from `evenkeel token --server`. It takes every flag of `up`
    #[arg(long, env = "EVENKEEL_SERVER")]
    server: bool,
    #[command(flatten)]
    options: Options,
}

pub(crate) fn hide_servers_own(flag: clap::Arg) -> clap::Arg {
    if flag.get_long().is_some_and(|name| SERVERS_OWN.contains(&name)) { flag.hide(true) } else { flag }
}

pub(super) struct Wish {
    pub(super) url: Option<String>,
    pub(super) options: Options,
    pub(super) is_server: bool,
}

impl Flags {
    /// Fills what is unset from `file`.
    pub(super) fn over(self, file: Options) -> Result<Wish> {
        let mut options = self.options.over(file);
        let is_server = self.server || options.server == Some(true);
        if let Some(name) = options.servers_own().filter(|_| !is_server) {
            bail!("--{name} is for the server to set, not for a node that joins");
        }
        // These two are one choice.
        if self.token.is_some() || self.token_file.is_some() {
            (options.token, options.token_file) = (self.token, self.token_file);
        }
        ensure!(
            options.token.is_none() || options.token_file.is_none(),
            "--token and --token-file can't be used together"
        );
        Ok(Wish { url: self.url.or(options.url.take()).as_deref().map(origin).transpose()?, options, is_server })
    }
}

impl Wish {
    /// What a first start needs.
    pub(super) fn way_in(&self) -> Result<(&str, JoinToken)> {
        let url =
            self.url.as_deref().context("name the server, as in `evenkeel join https://HOST:6443 --token TOKEN`")?;
        Ok((
            url,
            self.token()?
                .context("joining needs --token or --token-file: `evenkeel token` prints one on the server")?,
        ))
    }

    pub(super) fn token(&self) -> Result<Option<JoinToken>> {
        let read =
            |path: &PathBuf| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        let text = self.options.token_file.as_ref().map(read).transpose()?.or(self.options.token.clone());
        Ok(text.map(|text| text.parse()).transpose()?)
    }
}

fn origin(url: &str) -> Result<String> {
    let parse = || {
        let uri: http::Uri = url.parse().ok()?;
        let (authority, host) = (uri.authority()?, uri.host().filter(|host| !host.is_empty())?);
        let port = if authority == host {
            API_PORT
        } else {
            authority.as_str().strip_prefix(host)?.strip_prefix(':')?.parse().ok()?
        };
        (uri.scheme_str()? == "https" && uri.path_and_query()? == "/").then(|| format!("https://{host}:{port}"))
    };
    // Not quoted, since it may be a token in the wrong place.
    parse().context("the server's address must have the form https://HOST:6443")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_by_its_origin_alone() {
        assert_eq!(origin("https://a.example:1/").unwrap(), "https://a.example:1");
        assert_eq!(origin("https://192.0.2.1").unwrap(), "https://192.0.2.1:6443");
        for bad in [
            "",
            "a:6443",
            "http://a:1",
            "https://a:1/api",
            "https://a:70000",
            "https://u@a:1",
            "https://a?b",
            "https://:1",
        ] {
            assert!(origin(bad).is_err(), "{bad}");
        }
    }
}
