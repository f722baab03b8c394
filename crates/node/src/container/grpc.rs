//! A probe by gRPC's standard health check. Its two messages have one field each.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::dial::{Host, USER_AGENT, over};
use super::handler::Failure;

const MAX_ANSWER_BYTES: usize = 4096;

pub(super) async fn check(host: &Host<'_>, port: u16, service: &str) -> Result<(), Failure> {
    let request = Request::post(format!("http://{}/grpc.health.v1.Health/Check", host.authority(port)))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("user-agent", USER_AGENT)
        .body(Full::new(question(service)))?;
    let stream = TokioIo::new(host.connect(port).await?);
    let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
    let answer = async {
        let (mut parts, mut body) = sender.send_request(request).await?.into_parts();
        let mut message = Vec::new();
        while let Some(frame) = body.frame().await.transpose()? {
            match frame.into_data() {
                Ok(data) => message.extend(data.into_iter().take(MAX_ANSWER_BYTES - message.len())),
                Err(frame) => parts.headers.extend(frame.into_trailers().unwrap_or_default()),
            }
        }
        if parts.status.is_success() {
            verdict(&parts.headers, &message)
        } else {
            Err(Failure::Status(parts.status.as_u16()))
        }
    };
    over(connection, answer).await
}

/// An uncompressed frame, whose message has the service's name as field 1.
fn question(service: &str) -> Bytes {
    let (mut message, mut length) = (vec![0x0a], service.len());
    while length > 0x7f {
        message.push(length.to_le_bytes()[0] | 0x80);
        length >>= 7;
    }
    message.push(length.to_le_bytes()[0]);
    message.extend(service.bytes());
    [&[0][..], &u32::try_from(message.len()).unwrap_or(u32::MAX).to_be_bytes(), &message].concat().into()
}

fn verdict(headers: &HeaderMap, frame: &[u8]) -> Result<(), Failure> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match (header("grpc-status"), frame.get(5..7)) {
        (Some("0"), Some([0x08, 1])) => Ok(()),
        (Some("0"), Some([0x08, 2])) => Err(Failure::Unhealthy("NOT_SERVING")),
        (Some("0"), Some([0x08, 3])) => Err(Failure::Unhealthy("SERVICE_UNKNOWN")),
        (Some("0"), _) => Err(Failure::Unhealthy("UNKNOWN")),
        (code, _) => Err(Failure::Rpc {
            code: code.unwrap_or("none").into(),
            message: header("grpc-message").unwrap_or_default().into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_framed() {
        assert_eq!(question("db"), b"\0\0\0\0\x04\x0a\x02db"[..]);
        assert_eq!(question(&"a".repeat(200))[..8], [0, 0, 0, 0, 203, 0x0a, 0xc8, 1]);
    }

    #[test]
    fn only_a_successful_call_that_says_serving_passes() {
        for (code, message, expected) in [
            ("0", &[8, 1][..], "passes"),
            ("0", &[8, 2], "NOT_SERVING"),
            ("0", &[], "UNKNOWN"),
            ("12", &[8, 1], "gRPC status 12"),
        ] {
            let headers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.parse().unwrap())]);
            let found = verdict(&headers, &[&[0, 0, 0, 0, 2], message].concat());
            assert!(found.map_or_else(|failure| failure.to_string(), |()| "passes".into()).contains(expected));
        }
    }
}
