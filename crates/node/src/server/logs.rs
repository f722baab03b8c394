//! `GET /containerLogs/NAMESPACE/POD/CONTAINER`

use evenkeel_runtime::LogOptions;
use evenkeel_streams::Purpose;
use futures::TryStreamExt;
use http::Response;
use jiff::{SignedDuration, Timestamp};

use super::query::is_on;
use super::session::Upgrade;
use super::{Body, Query, Refusal, Subject, streamed, text};

pub(super) async fn answer(subject: &Subject<'_>, query: &Query, upgrade: Upgrade) -> Result<Response<Body>, Refusal> {
    let (options, previous) = parse(query, Timestamp::now())?;
    let (status, (pod, container)) = (&subject.status, subject.names());
    let id = if previous {
        let ended = status.last_state.as_ref().and_then(|state| state.terminated.as_ref()?.container_id.as_ref());
        ended.ok_or(Refusal::NoPrevious { pod, container })?
    } else {
        let reason = match status.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref()) {
            Some("ErrImagePull") => "image can't be pulled",
            Some("ImagePullBackOff") => "trying and failing to pull image",
            reason => reason.unwrap_or("ContainerCreating"),
        };
        status.container_id.as_ref().ok_or(Refusal::Waiting { pod, container, reason: reason.into() })?
    };
    let reader = subject.container(id)?.logs(options).await?;
    let chunks = futures::stream::try_unfold(reader, |mut reader| async move {
        reader.next().await.map(|chunk| Some((chunk?.into(), reader)))
    });
    if !upgrade.is_asked_for() {
        return Ok(text(streamed(chunks)));
    }
    let chunks = chunks.map_err(std::io::Error::other);
    upgrade.accept(Purpose::Log, |socket, protocol| evenkeel_streams::send_log(socket, protocol, chunks))
}

/// The options, and whether the previous container is meant.
fn parse(query: &Query, now: Timestamp) -> Result<(LogOptions, bool), Refusal> {
    let (mut options, mut previous) = (LogOptions::default(), false);
    for (name, value) in query.pairs() {
        let invalid = || Refusal::Parameter { name: name.to_string(), value: value.to_string() };
        let positive = || value.parse::<usize>().ok().filter(|number| *number > 0).ok_or_else(invalid);
        match name {
            "follow" => options.follow = is_on(value),
            "previous" => previous = is_on(value),
            "timestamps" => options.timestamps = is_on(value),
            "tailLines" => options.tail_lines = Some(value.parse().map_err(|_| invalid())?),
            "limitBytes" => options.limit_bytes = Some(positive()?),
            "sinceTime" => options.since = Some(value.parse().map_err(|_| invalid())?),
            "sinceSeconds" => {
                let seconds = i64::try_from(positive()?).unwrap_or(i64::MAX).min(now.as_second());
                options.since = now.checked_sub(SignedDuration::from_secs(seconds)).ok();
            }
            "stream" if value != "All" => return Err(invalid()),
            _ => {}
        }
    }
    Ok((options, previous))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn the_query_becomes_options_or_a_refusal() {
        let none = LogOptions::default();
        for (query, expected) in [
            ("follow&previous=true&timestamps=false", Ok((LogOptions { follow: true, ..none }, true))),
            ("tailLines=0&limitBytes=5", Ok((LogOptions { tail_lines: Some(0), limit_bytes: Some(5), ..none }, false))),
            ("sinceSeconds=30", Ok((LogOptions { since: Some(at(70)), ..none }, false))),
            ("sinceTime=1970-01-01T00%3A00%3A09Z", Ok((LogOptions { since: Some(at(9)), ..none }, false))),
            ("tailLines=-1", Err(r#""-1" is not a valid tailLines"#.to_owned())),
            ("sinceTime=noon", Err(r#""noon" is not a valid sinceTime"#.to_owned())),
        ] {
            assert_eq!(parse(&Query::parse(query), at(100)).map_err(|refusal| refusal.to_string()), expected);
        }
    }
}
