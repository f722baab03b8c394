//! Several stores on one etcd.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn in_etcd_each_sees_the_others_writes_and_keys() {
    let site = Site::etcd();
    let (a, b) = (site.open().await, site.open().await);
    for round in 0..50 {
        let (writer, reader) = if round % 2 == 0 { (&a, &b) } else { (&b, &a) };
        let written =
            writer.write(put("k", writer.get("c", "k").map(|it| it.revision), round.to_string())).await.unwrap();
        reader.catch_up().await.unwrap();
        assert_eq!(reader.get("c", "k").unwrap().revision, written.revision);
    }
    a.add_key().await.unwrap();
    a.write(secret("s", "1")).await.unwrap();
    b.catch_up().await.unwrap();
    assert_eq!((b.keys().borrow().newest(), b.count(SECRET)), (2, 1));

    assert!(site.refusal(|config| config.identity = "other".into()).await.contains("another cluster"));
    replace(&site.config, Vec::new(), 1000).await.unwrap();
    assert!(b.failure().await.contains("replaced") && a.write(put("late", None, "")).await.is_err());
    assert_eq!(site.open().await.count("c"), 0);
}

/// Passes bytes on. Once `cut` is set, it lets the next request through, and ends the connection in place of its answer.
async fn relay(listener: TcpListener, to: String, cut: Arc<AtomicBool>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let (mut far, cut) = (TcpStream::connect(&to).await.unwrap(), cut.clone());
        tokio::spawn(async move {
            let (mut up, mut down, mut is_doomed) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
            loop {
                tokio::select! {
                    Ok(length @ 1..) = near.read(&mut up) => {
                        is_doomed |= up[..length].windows(6).any(|it| it == b"doomed") && cut.swap(false, SeqCst);
                        far.write_all(&up[..length]).await?;
                    }
                    Ok(length @ 1..) = far.read(&mut down) => match is_doomed {
                        true => return std::io::Result::Ok(()),
                        false => near.write_all(&down[..length]).await?,
                    },
                    else => return Ok(()),
                }
            }
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn in_etcd_a_write_whose_answer_is_lost_is_made_exactly_once() {
    let mut site = Site::etcd();
    let (witness, listener, cut) =
        (site.open().await, TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicBool>::default());
    let Place::Etcd(etcd) = &mut site.config.place else { unreachable!() };
    let near = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    tokio::spawn(relay(
        listener,
        std::mem::replace(&mut etcd.urls[0], near).authority().unwrap().to_string(),
        cut.clone(),
    ));
    let (store, mut revision) = (site.open().await, None);
    for _ in 0..20 {
        cut.store(true, SeqCst);
        revision = Some(store.write(put("k", revision, "doomed")).await.unwrap().revision);
        assert!(!cut.load(SeqCst));
    }
    witness.catch_up().await.unwrap();
    assert_eq!(witness.watch(&"c".into(), 1).take().unwrap().len(), 20);
}
