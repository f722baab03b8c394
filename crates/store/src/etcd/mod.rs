//! The store in an etcd, which several processes share. Each keeps a [mirror] of all of it.
//!
//! A write is one transaction. If its answer is lost, it may have been made, or may still be on its way. The writer then
//! raises the fence, so that it can't be made any more, and catches up. Either the mirror has shown it by then, or it is
//! safe to send it again. So a member's death neither fails a write nor doubles it.

mod client;
mod layout;
mod mirror;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use self::client::{Client, FIRST_PATIENCE};
pub(crate) use self::layout::replace;
use self::layout::{FENCE, HEAD, Key, META};
use self::mirror::{Mirror, Reply, WriteId};
use self::wire::{Compare, Operation, Range, Txn, Verdict};
use crate::seal::{KEYS, random};
use crate::sqlite::Opened;
use crate::state::judge;
use crate::store::{Backend, Outcome, Sharing};
use crate::{Config, Guard, OpenError, Write, WriteError};

const WRITE_PATIENCE: Duration = Duration::from_secs(12);
const WRITES_AT_ONCE: u32 = 128;
const QUEUE_LENGTH: usize = 4096;

#[derive(Clone)]
pub struct Etcd {
    /// Of its members, each as `http://HOST:PORT` or `https://HOST:PORT`.
    pub urls: Vec<http::Uri>,
    pub tls: Option<Arc<rustls::ClientConfig>>,
}

impl Etcd {
    /// Whether it holds a store, or a part of one.
    pub async fn is_used(&self) -> Result<bool, OpenError> {
        layout::is_used(&Client::new(self)).await
    }

    /// Whether a server is writing to it, as each does every second.
    pub async fn is_busy(&self) -> Result<bool, OpenError> {
        layout::is_busy(&Client::new(self)).await
    }

    /// Fails as a write of this many bytes would. It changes nothing.
    pub async fn admits(&self, bytes: usize) -> Result<(), OpenError> {
        layout::admits(&Client::new(self), bytes).await
    }

    /// Removes the store, if it is the one of this identity.
    pub async fn remove(&self, config: &Config) -> Result<(), OpenError> {
        layout::remove(&Client::new(self), config).await
    }

    /// Copies each key of the store, as it is, to below `prefix`. That needs no key, and no store that is whole.
    pub async fn copy_to(&self, prefix: &str) -> Result<(), OpenError> {
        layout::copy_to(&Client::new(self), prefix).await
    }
}

struct Shared<D> {
    mirror: Arc<Mirror<D>>,
    readers: mpsc::Sender<Reply>,
    places: Semaphore,
    /// Held while the fence is raised, with when that last began.
    fenced: tokio::sync::Mutex<Instant>,
    /// The refusal of the latest write, if it was for want of space.
    shortage: parking_lot::Mutex<Option<WriteError>>,
    task: AbortHandle,
}

pub(crate) async fn open<D: Send + Sync + 'static>(etcd: &Etcd, config: &Config) -> Result<Opened<D>, OpenError> {
    let client = Client::new(etcd);
    let (state, origin) = layout::load(&client, config).await?;
    let (mirror, (readers, asking)) =
        (Arc::new(Mirror::new(client, config, state, origin)), mpsc::channel(QUEUE_LENGTH));
    let own = mirror.clone();
    let task = tokio::spawn(async move { _ = tokio::join!(own.follow(), own.serve_readers(asking), own.compact()) })
        .abort_handle();
    let (places, fenced, state) =
        (Semaphore::new(WRITES_AT_ONCE as usize), Instant::now().into(), mirror.state.clone());
    Ok((state, Box::new(Shared { mirror, readers, places, fenced, shortage: Default::default(), task })))
}

impl<D> Drop for Shared<D> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Takes a write off the mirror's list, however the wait for it ends.
struct Awaited<'m, D>(&'m Mirror<D>, WriteId);

impl<D> Drop for Awaited<'_, D> {
    fn drop(&mut self) {
        self.0.awaited.lock().remove(&self.1);
    }
}

impl<D> Shared<D> {
    async fn make(&self, write: Write, guards: Vec<Guard>) -> Outcome<D> {
        let _place = self.places.acquire().await.map_err(|_| WriteError::Closed)?;
        let (mirror, id, deadline) = (&*self.mirror, random()?, Instant::now() + WRITE_PATIENCE);
        mirror.touch.borrow().clone()?;
        let ((seen, mut sight), _awaited, mut patience) = (oneshot::channel(), Awaited(mirror, id), FIRST_PATIENCE);
        mirror.awaited.lock().insert(id, seen);
        loop {
            let txn = self.compose(id, &write, &guards)?;
            match mirror.client.call(wire::TXN, &txn, patience).await {
                Ok(Verdict { succeeded: true, header }) => mirror.reach(header.revision, deadline).await?,
                Ok(_) => self.catch_up_now().await?,
                Err(WriteError::Unreachable(_)) if Instant::now() < deadline => {
                    self.raise_fence(deadline).await?;
                    patience *= 2;
                }
                Err(error) => return Err(error),
            }
            match sight.try_recv() {
                Ok(entry) => return Ok(entry),
                Err(oneshot::error::TryRecvError::Empty) if Instant::now() < deadline => {}
                Err(_) => return Err(WriteError::Unreachable("it is not known whether the write was made".into())),
            }
            let state = mirror.state.read();
            judge(
                &write,
                &guards,
                |collection, key| state.get(collection, key).map(|it| it.revision),
                |name| state.turns.get(name).copied(),
            )?;
        }
    }

    fn compose(&self, id: WriteId, write: &Write, guards: &[Guard]) -> Result<Txn, WriteError> {
        let (state, origin, key) =
            (self.mirror.state.read(), self.mirror.origin, Key::Object(&write.collection, &write.key).text());
        let (sealed, _) = state.seal(&write.collection, &write.key, &write.value)?;
        // No key has the revision -1, and one that is absent has 0.
        let at = |revision| Some(origin.theirs(revision)).filter(|it| *it > 0).unwrap_or(-1);
        let mut compare = vec![
            Compare::modified_at(META, origin.theirs),
            Compare::not_modified_after(FENCE, origin.theirs(state.revision)),
            Compare::modified_at(&key, write.expected.map_or(-i64::from(write.delete), at)),
        ];
        let mut success = match write.delete {
            true => vec![
                Operation::delete(Range::of(&key)),
                Operation::put(&Key::Deletion(&write.collection).text(), ""),
                Operation::put(HEAD, [&id[..], &sealed].concat()),
            ],
            false => vec![Operation::put(&key, sealed), Operation::put(HEAD, id)],
        };
        // What was sealed with the last key must not arrive after the values have been sealed anew.
        success.extend((&*write.collection == KEYS).then(|| Operation::put(FENCE, "")));
        for guard in guards {
            match guard {
                Guard::Unchanged { collection, key, revision } => {
                    compare.push(Compare::modified_at(&Key::Object(collection, key).text(), at(*revision)))
                }
                Guard::Turn { name, since } => {
                    compare.push(Compare::not_modified_after(&Key::Turn(name).text(), origin.theirs(*since)));
                    success.push(Operation::put(&Key::Turn(name).text(), ""));
                }
            }
        }
        Ok(Txn { compare, success })
    }

    /// Afterwards, no write that this process has sent before is still on its way, and the mirror shows those that arrived.
    async fn raise_fence(&self, deadline: Instant) -> Result<(), WriteError> {
        let (asked, mirror) = (Instant::now(), &self.mirror);
        let mut fenced = self.fenced.lock().await;
        while *fenced <= asked {
            let (began, success) = (Instant::now(), vec![Operation::put(FENCE, ""), Operation::put(HEAD, "")]);
            let txn = Txn { compare: vec![Compare::modified_at(META, mirror.origin.theirs)], success };
            mirror.client.ask::<Verdict>(wire::TXN, &txn, deadline).await?;
            mirror.catch_up(deadline).await?;
            *fenced = began;
        }
        Ok(())
    }

    async fn catch_up_now(&self) -> Result<(), WriteError> {
        self.mirror.touch.borrow().clone()?;
        let (reply, outcome) = oneshot::channel();
        let _ = self.readers.send(reply).await;
        outcome.await.unwrap_or(Err(WriteError::Closed))
    }
}

impl<D: Send + Sync + 'static> Backend<D> for Shared<D> {
    fn write(&self, write: Write, guards: Vec<Guard>) -> BoxFuture<'_, Outcome<D>> {
        Box::pin(async {
            let outcome = self.make(write, guards).await;
            *self.shortage.lock() =
                outcome.as_ref().err().filter(|it| it.to_string().contains("space exceeded")).cloned();
            outcome
        })
    }

    fn write_together(&self, writes: Vec<Write>) -> BoxFuture<'_, Vec<Outcome<D>>> {
        Box::pin(join_all(writes.into_iter().map(|write| self.write(write, Vec::new()))))
    }

    fn check(&self) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(async {
            self.catch_up_now().await?;
            self.shortage.lock().clone().map_or(Ok(()), Err)
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let all = timeout(FIRST_PATIENCE, self.places.acquire_many(WRITES_AT_ONCE)).await;
            self.places.close();
            drop(all);
            self.task.abort();
            self.mirror.client.close().await;
        })
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }
}

impl<D: Send + Sync + 'static> Sharing for Shared<D> {
    fn catch_up(&self) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(self.catch_up_now())
    }

    fn out_of_touch(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { _ = self.mirror.touch.subscribe().wait_for(Result::is_err).await })
    }

    fn failure(&self) -> BoxFuture<'_, String> {
        Box::pin(async {
            self.mirror
                .failure
                .subscribe()
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|it| it.clone())
                .unwrap_or_default()
        })
    }
}
