//! Whole sessions, against clients that are written by hand.

use std::time::Duration;

use bytes::Bytes;
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use crate::spdy::{Decoder, Frame, control, dictionary};
use crate::*;

const ALL: Wanted = Wanted { stdin: true, stdout: true, stderr: true, terminal: false };

/// The bytes that a SPDY client sends.
struct Script {
    bytes: Vec<u8>,
    deflater: Compress,
}

impl Script {
    fn new() -> Self {
        let mut deflater = Compress::new(Compression::best(), true);
        assert_eq!(deflater.set_dictionary(&dictionary::bytes()).unwrap(), 0xe3c6_a7c2);
        Self { bytes: Vec::new(), deflater }
    }

    fn open(mut self, stream: u32, headers: &[(&str, &str)]) -> Self {
        let length = |length: usize| u32::try_from(length).unwrap().to_be_bytes();
        let mut block = length(headers.len()).to_vec();
        for text in headers.iter().flat_map(|(name, value)| [name, value]) {
            block.extend([&length(text.len()), text.as_bytes()].concat());
        }
        let mut payload = Vec::with_capacity(4096);
        payload.extend([&stream.to_be_bytes()[..], &[0; 6]].concat());
        self.deflater.compress_vec(&block, &mut payload, FlushCompress::Sync).unwrap();
        self.control(1, &payload)
    }

    fn connect(self, stream: u32, port: &str) -> Self {
        let request = stream.to_string();
        let headers = |sort| [("streamtype", sort), ("port", port), ("requestid", &*request)];
        self.open(stream, &headers("error")).data(stream, b"", true).open(stream + 2, &headers("data"))
    }

    fn control(mut self, kind: u8, payload: &[u8]) -> Self {
        self.bytes.extend(control(kind, payload));
        self
    }

    fn data(mut self, stream: u32, bytes: &[u8], last: bool) -> Self {
        let length = u32::try_from(bytes.len()).unwrap().to_be_bytes();
        self.bytes.extend([&stream.to_be_bytes(), &[u8::from(last)][..], &length[1..], bytes].concat());
        self
    }

    fn command(types: &[&str]) -> Self {
        (1..).step_by(2).zip(types).fold(Self::new(), |script, (id, name)| script.open(id, &[("streamtype", name)]))
    }
}

/// The server's next frames, in words.
async fn heard(client: &mut DuplexStream, count: usize) -> Vec<String> {
    let mut words = Vec::new();
    for _ in 0..count {
        let (start, flagged) = (client.read_u32().await.unwrap(), client.read_u32().await.unwrap());
        let mut payload = vec![0; (flagged & 0xff_ffff) as usize];
        client.read_exact(&mut payload).await.unwrap();
        let number = || u32::from_be_bytes(payload[..4].try_into().unwrap());
        words.push(match start {
            0x8003_0002 => format!("accept {}", number()),
            0x8003_0003 => format!("refuse {}", number()),
            0x8003_0006 => format!("ping {}", number()),
            stream if flagged >> 24 == 1 => format!("end {stream}"),
            stream => format!("{stream}: {}", String::from_utf8_lossy(&payload)),
        });
    }
    words
}

/// Port 7 answers with its first line, or with all that it got. No other is open.
async fn echo(port: u16) -> Result<DuplexStream, &'static str> {
    let (ours, mut theirs) = duplex(64);
    tokio::spawn(async move {
        let mut all = Vec::new();
        while let Ok(byte) = theirs.read_u8().await
            && byte != b'\n'
        {
            all.push(byte);
        }
        let _ = theirs.write_all(&all).await;
    });
    if port == 7 { Ok(ours) } else { Err("refused") }
}

#[tokio::test]
async fn a_websocket_session_ends_with_the_exit_code_and_a_normal_close() {
    let (server, client) = duplex(4096);
    let (mut incoming, outgoing) = open(server, Protocol::Channels(5), Wanted { stdout: false, ..ALL }).await.unwrap();
    let mut client = WebSocketStream::from_raw_socket(client, Role::Client, None).await;
    client.send(Message::binary(&b"\0in"[..])).await.unwrap();
    assert_eq!(incoming.next().await, Some(Input::Stdin(Bytes::from_static(b"in"))));
    outgoing.send(Output::Stdout, b"unwanted").await.unwrap();
    outgoing.send(Output::Stderr, b"out").await.unwrap();
    tokio::spawn(outgoing.finish(incoming, &Outcome::Exited(7)));

    let mut next = async || client.next().await.unwrap().unwrap();
    assert_eq!(&next().await.into_data()[..], b"\x02");
    assert_eq!(&next().await.into_data()[..], b"\x02out");
    let status = next().await.into_data();
    assert_eq!(status[0], 3);
    let status: Value = serde_json::from_slice(&status[1..]).unwrap();
    assert_eq!(status["reason"], "NonZeroExitCode");
    assert_eq!(status["details"]["causes"], json!([{"reason": "ExitCode", "message": "7"}]));
    assert!(matches!(next().await, Message::Close(Some(frame)) if frame.code == CloseCode::Normal));
}

#[tokio::test]
async fn each_version_of_spdy_has_its_streams_and_its_report() {
    for (version, report) in [(1, "1: command terminated"), (2, "1: command"), (3, "1: command"), (4, "1: {")] {
        let types = &["error", "stdin", "stdout", "resize"][..if version >= 3 { 4 } else { 3 }];
        let script = Script::command(types).control(6, &[0, 0, 0, 9]).control(4, b"settings");
        let script =
            script.data(7, b"{\"Width\":1,\"Height\":2}\n{\"Width\":80,", false).data(7, b"\"Height\":24}", false);
        let (server, mut client) = duplex(4096);
        client.write_all(&script.data(3, b"in", true).bytes).await.unwrap();
        let wanted = Wanted { terminal: true, ..ALL };
        let (mut incoming, outgoing) = open(server, Protocol::Spdy(version), wanted).await.unwrap();
        let sizes = [(1, 2), (80, 24)].map(|(columns, rows)| Input::Resize { columns, rows });
        let sizes = sizes.into_iter().filter(|_| version >= 3);
        for expected in sizes.chain([Input::Stdin(Bytes::from_static(b"in")), Input::CloseStdin]) {
            assert_eq!(incoming.next().await, Some(expected));
        }
        outgoing.send(Output::Stderr, b"out").await.unwrap();
        tokio::spawn(outgoing.finish(incoming, &Outcome::Exited(7)));

        assert!(heard(&mut client, types.len()).await.iter().all(|frame| frame.starts_with("accept")));
        assert_eq!(heard(&mut client, 2).await, ["ping 9", "5: out"]);
        assert!(heard(&mut client, 1).await[0].starts_with(report), "version {version}");
        assert_eq!(heard(&mut client, 3).await, ["end 3", "end 5", "end 1"]);
    }
}

#[tokio::test]
async fn replies_are_one_zlib_stream_of_empty_lists() {
    let (server, mut client) = duplex(4096);
    client.write_all(&Script::command(&["error", "stdout"]).bytes).await.unwrap();
    drop(open(server, Protocol::Spdy(4), Wanted { stdout: true, ..Wanted::default() }).await.unwrap());
    let (mut replies, mut inflater, mut lists) = (Vec::new(), Decompress::new(true), Vec::with_capacity(64));
    client.read_to_end(&mut replies).await.unwrap();
    let error = inflater.decompress_vec(&replies[12..18], &mut lists, FlushDecompress::Sync).unwrap_err();
    assert_eq!(error.needs_dictionary(), inflater.set_dictionary(&dictionary::bytes()).ok());
    inflater.decompress_vec(&[&replies[18..32], &replies[44..]].concat(), &mut lists, FlushDecompress::Sync).unwrap();
    assert_eq!(lists, [0; 8]);
}

#[tokio::test]
async fn each_forwarded_connection_ends_by_itself() {
    let (server, mut client) = duplex(1 << 20);
    tokio::spawn(forward(server, Protocol::Spdy(1), &[], echo));
    let mut script = Script::new();
    let mut exchange = async |step: &dyn Fn(Script) -> Script, count| {
        script = step(std::mem::replace(&mut script, Script::new()));
        client.write_all(&std::mem::take(&mut script.bytes)).await.unwrap();
        heard(&mut client, count).await.join(", ")
    };
    assert_eq!(exchange(&|it| it.connect(1, "7").data(3, b"a", false), 2).await, "accept 1, accept 3");
    let refused = "accept 5, accept 7, 5: error forwarding port 8: refused, end 7, end 5";
    assert_eq!(exchange(&|it| it.connect(5, "8"), 5).await, refused);
    assert_eq!(exchange(&|it| it.connect(9, "70000"), 2).await, "refuse 9, refuse 11");
    assert_eq!(exchange(&|it| it.data(3, b"b", true), 3).await, "3: ab, end 3, end 1");
    let reset = |it: Script| it.connect(13, "7").control(3, &[0, 0, 0, 15, 0, 0, 0, 5]);
    assert_eq!(exchange(&reset, 4).await, "accept 13, accept 15, end 15, end 13");
    let crowd = exchange(&|it| (0..513).fold(it, |it, n| it.connect(101 + 4 * n, "7")), 1026).await;
    assert!(crowd.ends_with("accept 2147, refuse 2149, refuse 2151"), "{crowd}");
}

#[tokio::test]
async fn channels_begin_with_their_ports_and_close_after_the_last() {
    let (server, client) = duplex(4096);
    tokio::spawn(forward(server, Protocol::Channels(4), &[264, 7], echo));
    let mut client = WebSocketStream::from_raw_socket(client, Role::Client, None).await;
    client.send(Message::binary(&b"\x02hello\n"[..])).await.unwrap();
    let expected: [&[u8]; 6] = [
        b"\0\x08\x01",
        b"\x01\x08\x01",
        b"\x02\x07\0",
        b"\x03\x07\0",
        b"\x01error forwarding port 264: refused",
        b"\x02hello",
    ];
    for expected in expected {
        assert_eq!(client.next().await.unwrap().unwrap().into_data(), expected);
    }
    assert!(client.next().await.unwrap().unwrap().is_close());
}

async fn websocket() -> (DuplexStream, WebSocketStream<DuplexStream>) {
    let (server, client) = duplex(4096);
    (server, WebSocketStream::from_raw_socket(client, Role::Client, None).await)
}

/// The messages up to the end, in words.
async fn messages(client: WebSocketStream<DuplexStream>) -> Vec<String> {
    let word = |message| match message {
        Ok(Message::Binary(bytes)) => bytes.escape_ascii().to_string(),
        Ok(Message::Text(text)) => format!("text {text}"),
        Ok(Message::Close(_)) => "close".into(),
        _ => "broken".into(),
    };
    client.map(word).collect().await
}

#[tokio::test]
async fn the_oldest_channels_report_only_a_failure() {
    let failed = || Outcome::Failed("no".into());
    for (protocol, input, outcome, expected) in [
        (Protocol::Channels(1), "\0in", Outcome::Exited(0), &[r"\x01", r"\x01out", "close"][..]),
        (Protocol::Channels(1), "\0in", failed(), &[r"\x01", r"\x01out", r"\x03no", "close"]),
        (Protocol::Base64Channels(1), "0aW4=", failed(), &["text 1", "text 1b3V0", "text 3bm8=", "close"]),
    ] {
        let (server, mut client) = websocket().await;
        let (mut incoming, outgoing) = open(server, protocol, ALL).await.unwrap();
        for message in ["", "!", "0*", input] {
            client.send(Message::text(message)).await.unwrap();
        }
        assert_eq!(incoming.next().await, Some(Input::Stdin(Bytes::from_static(b"in"))));
        outgoing.send(Output::Stdout, b"out").await.unwrap();
        assert_eq!(tokio::join!(outgoing.finish(incoming, &outcome), messages(client)).1, expected);
    }
}

#[tokio::test]
async fn a_log_closes_normally_only_if_it_is_whole() {
    for (protocol, breaks, expected) in [
        (Protocol::Bytes, false, ["", "out", "close"]),
        (Protocol::Base64Bytes, false, ["text ", "text b3V0", "close"]),
        (Protocol::Bytes, true, ["", "out", "broken"]),
    ] {
        let (server, client) = websocket().await;
        let pieces = [Ok("out".into())].into_iter().chain(breaks.then(|| Err(std::io::Error::other("gone"))));
        let sending = send_log(server, protocol, futures::stream::iter(pieces));
        assert_eq!(tokio::join!(sending, messages(client)).1, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_log_ends_when_its_client_leaves() {
    let (server, mut client) = websocket().await;
    let session = tokio::spawn(send_log(server, Protocol::Bytes, futures::stream::pending()));
    client.next().await.unwrap().unwrap();
    drop(client);
    assert!(tokio::time::timeout(Duration::from_secs(1), session).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_connection_stays_open_while_a_slow_client_pings() {
    let (server, mut client) = websocket().await;
    let (incoming, outgoing) = open(server, Protocol::Channels(5), ALL).await.unwrap();
    let session = tokio::spawn(outgoing.finish(incoming, &Outcome::Exited(0)));
    for _ in 0..100 {
        tokio::time::sleep(Duration::from_secs(5)).await;
        client.send(Message::Ping(Bytes::new())).await.unwrap();
    }
    assert!(!session.is_finished());
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert!(session.is_finished());
}

/// Forwards one port, whose other end is returned too.
async fn forward_one() -> (tokio::task::JoinHandle<()>, WebSocketStream<DuplexStream>, DuplexStream) {
    let ((server, client), (ours, port)) = (websocket().await, duplex(64));
    let ours = std::sync::Mutex::new(Some(ours));
    let connect = move |_| std::future::ready(ours.lock().unwrap().take().ok_or("taken"));
    (tokio::spawn(async { _ = forward(server, Protocol::Channels(4), &[7], connect).await }), client, port)
}

#[tokio::test(start_paused = true)]
async fn a_port_gets_what_was_sent_before_the_client_left() {
    let (_, mut client, mut port) = forward_one().await;
    client.send(Message::binary(vec![0; 100_001])).await.unwrap();
    client.close(None).await.unwrap();
    assert_eq!(port.read_to_end(&mut Vec::new()).await.unwrap(), 100_000);
}

#[tokio::test(start_paused = true)]
async fn a_port_that_takes_nothing_holds_neither_memory_nor_a_client_that_has_gone() {
    let (session, mut client, _port) = forward_one().await;
    let mut send = async || tokio::time::timeout(Duration::from_secs(1), client.send(vec![0; 1 << 20].into())).await;
    assert!(send().await.is_ok() && send().await.is_err());
    drop(client);
    assert!(tokio::time::timeout(Duration::from_secs(60), session).await.is_ok());
}

fn decode(bytes: &[u8], piece: usize) -> Result<Vec<Frame>, String> {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    for piece in bytes.chunks(piece) {
        decoder.push(piece);
        while let Some(frame) = decoder.next().map_err(|error| error.to_string())? {
            frames.push(frame);
        }
    }
    Ok(frames)
}

#[test]
fn what_a_client_claims_costs_no_memory() {
    let bomb = Script::new().open(1, &[("streamtype", &"a".repeat(1 << 20))]).bytes;
    for (bytes, why) in
        [(&bomb[..], "too long"), (b"\x80\x03\0\x01\0\xff\xff\xff", "too long"), (b"\x80\x02\0\x06\0\0\0\0", "version")]
    {
        assert!(decode(bytes, 100).unwrap_err().contains(why), "{why}");
    }
    let begun = Frame::Data { stream: 1, bytes: Bytes::from_static(b"a"), last: false };
    assert_eq!(decode(b"\0\0\0\x01\x01\xff\xff\xffa", 3), Ok(vec![begun]));
}

#[test]
fn fuzzed_spdy() {
    let command = Script::command(&["error", "stdin"]).data(3, b"in", true).control(6, &[0, 0, 0, 1]);
    let ports = Script::new().connect(1, "7").data(3, b"a", false).control(3, &[0, 0, 0, 3, 0, 0, 0, 5]);
    fuzz::bytes(&[command.bytes, ports.bytes], |bytes| {
        let [whole, in_pieces] = [bytes.len().max(1), 3].map(|size| decode(bytes, size).err());
        assert_eq!(whole, in_pieces);
        whole.is_none()
    });
}

#[tokio::test]
async fn no_bytes_panic_or_hang_a_session() {
    let command =
        Script::command(&["error", "stdin", "stdout", "resize"]).data(7, b"{\"Width\":1,\"Height\":2}", false);
    let ports =
        Script::new().connect(1, "7").data(3, b"a\n", false).connect(5, "8").control(3, &[0, 0, 0, 3, 0, 0, 0, 5]);
    let samples = [command.control(6, &[0, 0, 0, 1]).data(3, b"in", true).bytes, ports.bytes];
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = samples[random.usize(..2)].clone();
        for _ in 0..random.usize(..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..4) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] ^= 1 << random.u8(..8),
                2 => bytes.truncate(at + 1),
                _ => bytes.extend_from_within(at..),
            }
        }
        assert_eq!(decode(&bytes, random.usize(1..20)).err(), decode(&bytes, bytes.len()).err(), "seed {seed}");
        let protocol = random
            .choice([Protocol::Spdy(4), Protocol::Spdy(1), Protocol::Channels(5), Protocol::SpdyInWebSocket])
            .unwrap();
        let connect = async || {
            let (server, mut client) = duplex(1 << 16);
            client.write_all(&bytes).await.unwrap();
            client.shutdown().await.unwrap();
            (server, client)
        };
        let sessions = async {
            let (server, _client) = connect().await;
            let _ = forward(server, protocol, &[7], echo).await;
            let (server, _client) = connect().await;
            if let Ok((mut incoming, _)) = open(server, protocol, Wanted { terminal: true, ..ALL }).await {
                while incoming.next().await.is_some() {}
            }
        };
        assert!(tokio::time::timeout(Duration::from_secs(120), sessions).await.is_ok(), "seed {seed}");
    }
}
