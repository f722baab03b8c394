//! What a broker's answer means.

use std::time::Duration;

use bytes::Bytes;
use evenkeel_kinds::json::Json;
use http::header::RETRY_AFTER;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Undelivered;

const MOST_QUOTED_CHARS: usize = 600;
/// The specification's limit.
const MOST_OPERATION_BYTES: usize = 10_000;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Purpose {
    #[default]
    Read,
    Create,
    Update,
    Delete,
    Poll,
    PollDeletion,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Done,
    /// The broker is at work, and is to be polled.
    Working,
    /// Nothing has changed, and the same call may succeed later.
    Postponed,
    /// Nothing has changed, and the same call never will succeed.
    Refused,
    /// A refusal, since the ID is in use.
    Taken,
    /// It has happened, but its result is lost. The same call would tell it again.
    Unreadable,
    /// Any part of it may have happened.
    Unknown,
    /// The broker began, and gave up.
    Failed,
}

#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub(crate) effect: Effect,
    pub(crate) body: Value,
    /// What went wrong, or else the broker's word on its progress.
    pub(crate) text: String,
    pub(crate) retry_after: Option<Duration>,
    /// The reason for a condition, where the usual one would mislead.
    pub(crate) reason: Option<&'static str>,
}

impl Outcome {
    pub(crate) fn new(effect: Effect, text: impl Into<String>) -> Self {
        Self { effect, body: Value::Null, text: text.into(), retry_after: None, reason: None }
    }

    pub(crate) fn of(purpose: Purpose, answer: Result<http::Response<Bytes>, Undelivered>, now: Timestamp) -> Self {
        let response = match answer {
            Ok(response) => response,
            Err(cause) if cause.may_have_arrived => {
                return Self::new(Effect::Unknown, format!("gave no answer: {cause}"));
            }
            Err(cause) => return Self::new(Effect::Postponed, format!("can't be reached: {cause}")),
        };
        let body = match response.body().trim_ascii() {
            // With any other code, nothing would tell a broker's answer from a proxy's.
            b"" if matches!(response.status().as_u16(), 201 | 202) => json!({}),
            bytes => serde_json::from_slice(bytes).ok().filter(Value::is_object).unwrap_or_default(),
        };
        let (code, said) = (response.status().as_u16(), quote(&body));
        let effect = effect(purpose, code, &body);
        let text = match (effect, code) {
            (Effect::Done | Effect::Working, _) => said,
            (Effect::Failed, 200) => join("gave up", &said),
            // What isn't the protocol is never quoted: the URL may lead to something that its author may not read.
            (_, 200..=202) => {
                format!("answered {}, with a body that isn't what the protocol asks for", response.status())
            }
            _ => join(&format!("answered {}", response.status()), &said),
        };
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|it| retry_after(it.to_str().ok()?, now));
        Self { effect, body, text, retry_after, reason: None }
    }
}

fn effect(purpose: Purpose, code: u16, body: &Value) -> Effect {
    use Purpose::{Create, Delete, Poll, PollDeletion, Read, Update};
    let is_sound = body.is_object()
        && (body["operation"].is_null()
            || body["operation"].as_str().is_some_and(|it| it.len() <= MOST_OPERATION_BYTES))
        && (body["credentials"].is_null() || body["credentials"].is_object());
    match (purpose, code) {
        (Delete | PollDeletion, 410) => Effect::Done,
        (Poll | PollDeletion, 200) => match body["state"].text() {
            "succeeded" => Effect::Done,
            "in progress" => Effect::Working,
            "failed" => Effect::Failed,
            _ => Effect::Unreadable,
        },
        (Poll | PollDeletion, 404) if body.is_object() => Effect::Failed,
        (_, 200) | (Create, 201) if is_sound => Effect::Done,
        (_, 200) => Effect::Unreadable,
        (Read | Poll | PollDeletion, _) => Effect::Postponed,
        (_, 202) if is_sound => Effect::Working,
        (_, 201..300 | 500..) => Effect::Unknown,
        (Create, 409) => Effect::Taken,
        // These are about the broker's registration or its load, and not about the request.
        (_, ..=399 | 401 | 404 | 405 | 408 | 412 | 429) => Effect::Postponed,
        (_, 422) if body["error"] == "ConcurrencyError" => Effect::Postponed,
        (Create | Update | Delete, _) => Effect::Refused,
    }
}

fn quote(body: &Value) -> String {
    let said = [&body["description"], &body["error"]].into_iter().map(Json::text).find(|it| !it.is_empty());
    let plain = said.unwrap_or_default().chars().map(|it| if it.is_control() { ' ' } else { it });
    plain.take(MOST_QUOTED_CHARS).collect::<String>().trim_end_matches([' ', '.']).into()
}

fn join(what: &str, said: &str) -> String {
    if said.is_empty() { what.into() } else { format!("{what}: {said}") }
}

fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let until =
        || now.duration_until(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?).try_into().ok();
    Some(text.parse().map(Duration::from_secs).ok().or_else(until)?.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::Effect::*;
    use super::Purpose::*;
    use super::*;

    fn read(purpose: Purpose, code: u16, retry: &str, body: &str) -> Outcome {
        let response = http::Response::builder().status(code).header(RETRY_AFTER, retry).body(body.to_owned().into());
        Outcome::of(purpose, Ok(response.unwrap()), "2030-01-01T00:00:00Z".parse().unwrap())
    }

    #[test]
    fn each_answer_means_what_the_specification_says() {
        for (purpose, code, body, expected) in [
            (Create, 200, "{}", Done),
            (Create, 201, "", Done),
            (Create, 202, r#"{"operation": "a"}"#, Working),
            (Create, 200, "<html>", Unreadable),
            (Create, 200, "", Unreadable),
            (Create, 201, "[]", Unknown),
            (Create, 201, r#"{"credentials": "text"}"#, Unknown),
            (Create, 202, r#"{"operation": 1}"#, Unknown),
            (Create, 204, "", Unknown),
            (Create, 302, "", Postponed),
            (Create, 400, "{}", Refused),
            (Create, 401, "{}", Postponed),
            (Create, 403, "{}", Refused),
            (Create, 408, "{}", Postponed),
            (Create, 409, "{}", Taken),
            (Create, 422, r#"{"error": "RequiresApp"}"#, Refused),
            (Create, 422, r#"{"error": "ConcurrencyError"}"#, Postponed),
            (Create, 500, "", Unknown),
            (Update, 200, "{}", Done),
            (Update, 201, "{}", Unknown),
            (Delete, 410, "gone", Done),
            (Delete, 404, "{}", Postponed),
            (Poll, 200, r#"{"state": "in progress"}"#, Working),
            (Poll, 200, r#"{"state": "succeeded"}"#, Done),
            (Poll, 200, r#"{"state": "failed"}"#, Failed),
            (Poll, 200, r#"{"state": "dreaming"}"#, Unreadable),
            (Poll, 404, "{}", Failed),
            (Poll, 404, "", Postponed),
            (Poll, 404, "<html>a proxy's page", Postponed),
            (Poll, 410, "{}", Postponed),
            (Poll, 503, "", Postponed),
            (PollDeletion, 410, "{}", Done),
            (Read, 202, "{}", Postponed),
        ] {
            assert_eq!(read(purpose, code, "", body).effect, expected, "{purpose:?} {code} {body}");
        }
    }

    #[test]
    fn only_the_protocols_words_are_quoted() {
        assert_eq!(read(Create, 400, "", r#"{"description": "too\nbig."}"#).text, "answered 400 Bad Request: too big");
        assert_eq!(read(Create, 403, "", "a private page").text, "answered 403 Forbidden");
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_within_an_hour() {
        let waits = ["7", "Tue, 01 Jan 2030 00:00:30 GMT", "99999999", "Mon, 31 Dec 2029 00:00:00 GMT", "-1", "soon"];
        let read = waits.map(|it| read(Poll, 200, it, "{}").retry_after.map(|it| it.as_secs()));
        assert_eq!(read, [Some(7), Some(30), Some(3600), None, None, None]);
    }
}
