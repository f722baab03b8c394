//! `GET /logs/journal`: the machine's journal, as `journalctl` prints it.

use std::io::{self, ErrorKind};
use std::process::Stdio;

use futures::StreamExt;
use http::Response;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;
use tokio_util::io::ReaderStream;

use super::query::is_on;
use super::{Body, Query, Refusal, part_logs, streamed, text, whole};
use crate::context::Context;

const FORMATS: [&str; 7] = ["short", "short-precise", "short-iso", "short-unix", "cat", "json", "verbose"];

pub(super) async fn answer(context: &Context, query: Query) -> Result<Response<Body>, Refusal> {
    let Some((folder, parts)) = context.config.part_logs.clone().zip(part_logs::named(&query)) else {
        return of_machine(&query);
    };
    let read = move || part_logs::read(&folder, &parts, &query, jiff::Timestamp::now());
    Ok(text(whole(tokio::task::spawn_blocking(read).await??)))
}

fn of_machine(query: &Query) -> Result<Response<Body>, Refusal> {
    let mut command = Command::new("journalctl");
    command.args(arguments(query)?).stdin(Stdio::null()).kill_on_drop(true);
    let started = io::pipe().and_then(move |(read, write)| {
        let child = command.stdout(write.try_clone()?).stderr(write).spawn()?;
        Ok((child, Receiver::from_owned_fd(read.into())?))
    });
    let (child, output) = started.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Refusal::NoJournal,
        _ => Refusal::Log(error),
    })?;
    // The program ends with the answer, or when the client leaves.
    Ok(text(streamed(ReaderStream::new(output).inspect(move |_| _ = &child))))
}

/// Each value is joined to its option, so none can be taken for another option. `oc` sends most under two names.
fn arguments(query: &Query) -> Result<Vec<String>, Refusal> {
    let mut all = ["--utc", "--no-pager", "--output=short-precise"].map(String::from).to_vec();
    for (name, value) in query.pairs() {
        let invalid = || Refusal::Parameter { name: name.into(), value: value.into() };
        let time =
            || value.parse::<jiff::Timestamp>().map_or_else(|_| value.into(), |it| format!("@{}", it.as_second()));
        let argument = match name {
            _ if value.contains('\0') => return Err(invalid()),
            "unit" | "query" if !value.is_empty() && !value.contains('/') => format!("--unit={value}"),
            "since" | "sinceTime" => format!("--since={}", time()),
            "until" | "untilTime" => format!("--until={}", time()),
            "tail" | "tailLines" => format!("--lines={}", value.parse::<u32>().map_err(|_| invalid())?),
            "boot" => format!("--boot={}", value.parse::<i16>().map_err(|_| invalid())?),
            "grep" | "pattern" => format!("--grep={value}"),
            "case-sensitive" => format!("--case-sensitive={}", is_on(value)),
            "output" if FORMATS.contains(&value) => format!("--output={value}"),
            "unit" | "query" | "output" => return Err(invalid()),
            _ => continue,
        };
        if !all.contains(&argument) {
            all.push(argument);
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_query_becomes_options_or_a_refusal() {
        for (query, expected) in [
            ("unit=a&query=a&query=b&tail=5&tailLines=5&timeout=9s", "--unit=a --unit=b --lines=5"),
            ("since=-1h&untilTime=1970-01-01T00:01:00Z&boot=-1", "--since=-1h --until=@60 --boot=-1"),
            ("grep=--root%3D/&case-sensitive=false&output=cat", "--grep=--root=/ --case-sensitive=false --output=cat"),
            ("tail=all", r#""all" is not a valid tail"#),
            ("output=export", r#""export" is not a valid output"#),
            ("query=/etc/passwd", r#""/etc/passwd" is not a valid query"#),
        ] {
            let found = arguments(&Query::parse(query)).map_or_else(|it| it.to_string(), |all| all[3..].join(" "));
            assert_eq!(found, expected);
        }
    }
}
