//! Trying again, and letting go of a pod.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use socket2::{Domain, Socket, Type};
use tokio::sync::Notify;

use super::*;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

#[tokio::test]
async fn what_no_pod_took_goes_to_another() {
    let (mut rig, refusing) = (Rig::start().await, Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
    refusing.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let pods = [refusing.local_addr().unwrap().as_socket_ipv4().unwrap(), echoing("pod").await];
    rig.route("a.test", json!({"annotations": {"balance": "roundrobin"}}), &pods);
    for _ in 0..4 {
        holds(&rig.send(&(request("POST a.test /", "Content-Length: 2\r\n") + "ab")).await, &["pod got POST", "[ab]"]);
    }
}

#[tokio::test]
async fn only_a_harmless_request_is_sent_twice() {
    let (mut rig, posts) = (Rig::start().await, Arc::new(AtomicUsize::new(0)));
    let counted = posts.clone();
    let dropping = pod(move |mut stream| {
        let posts = counted.clone();
        async move {
            while let Some(head) = Some(read_head(&mut stream).await).filter(|head| !head.is_empty()) {
                posts.fetch_add(head.starts_with("POST").into(), Relaxed);
                if !head.starts_with("GET /keep") {
                    return;
                }
                stream.write_all(OK).await.unwrap();
                // Whatever comes next on this connection is lost.
                posts.fetch_add(read_head(&mut stream).await.starts_with("POST").into(), Relaxed);
                stream.shutdown().await.unwrap();
            }
        }
    });
    rig.route("a.test", json!({}), &[dropping.await]);
    for _ in 0..3 {
        holds(&rig.ask("GET a.test /keep", "").await, &["200 OK"]);
    }
    holds(&rig.ask("POST a.test /", "").await, &["502 Bad Gateway\r\nevenkeel-error: bad-answer"]);
    assert_eq!(posts.load(Relaxed), 1);
}

#[tokio::test]
async fn a_withdrawn_pod_is_busy_until_it_has_answered_and_its_connections_are_closed() {
    let (mut rig, signals) = (Rig::start().await, Arc::<[Notify; 3]>::default());
    let ([asked, may_answer, closed], own) = (&*signals, signals.clone());
    let old = pod(move |mut stream| {
        let signals = own.clone();
        async move {
            let [asked, may_answer, closed] = &*signals;
            while !read_head(&mut stream).await.is_empty() {
                asked.notify_one();
                may_answer.notified().await;
                stream.write_all(OK).await.unwrap();
            }
            closed.notify_one();
        }
    });
    let (old, new) = (old.await, echoing("new").await);
    rig.route("a.test", json!({}), &[old]);
    let slow = rig.connect().await;
    let slow = tokio::spawn(async move { exchange(slow, &request("GET a.test /", "")).await });
    asked.notified().await;
    rig.route("a.test", json!({"annotations": {"timeout": "60s"}}), &[old]);
    assert!(rig.keeper.busy().is_empty());

    rig.route("a.test", json!({}), &[new]);
    holds(&rig.ask("GET a.test /", "").await, &["new got"]);
    assert_eq!(rig.keeper.busy(), [*old.ip()].into());
    may_answer.notify_one();
    holds(&slow.await.unwrap(), &["200 OK"]);
    tokio::join!(rig.keeper.common.released.notified(), closed.notified());
    assert!(rig.keeper.busy().is_empty());
}
