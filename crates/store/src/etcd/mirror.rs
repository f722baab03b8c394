//! Keeping the state in memory equal to etcd's, by one watch. A process's own writes come back this way too.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::client::{Client, FIRST_PATIENCE};
use super::layout::{self, ALL, HEAD, Key, META, Origin};
use super::wire::{self, Compaction, Event, Events, Found, NewWatch, Range, WatchRequest};
use crate::state::State;
use crate::{Change, Config, Entry, OpenError, Revision, WriteError};

/// Longer than etcd takes to elect a leader, and for us to find a member that knows it.
const TOUCH_PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
/// Watchers are served from memory, so etcd's own history is needed only by a mirror that has been away.
const COMPACT_EVERY: Duration = Duration::from_secs(30);
const MOST_AT_ONCE: usize = 4096;

pub(super) type WriteId = [u8; 16];
pub(super) type Reply = oneshot::Sender<Result<(), WriteError>>;

pub(super) struct Mirror<D> {
    pub(super) client: Client,
    config: Config,
    pub(super) origin: Origin,
    pub(super) state: Arc<RwLock<State<D>>>,
    /// The state's revision.
    reached: watch::Sender<Revision>,
    /// This process's writes that haven't been seen yet. One whose sender is dropped may have been missed.
    pub(super) awaited: Mutex<HashMap<WriteId, oneshot::Sender<Arc<Entry<D>>>>>,
    /// How the last attempt to catch up went.
    pub(super) touch: watch::Sender<Result<(), WriteError>>,
    pub(super) failure: watch::Sender<Option<String>>,
}

impl<D> Mirror<D> {
    pub(super) fn new(client: Client, config: &Config, state: State<D>, origin: Origin) -> Self {
        let config = Config { may_create: false, set_aside: None, ..config.clone() };
        let (reached, state) = (watch::Sender::new(state.revision), Arc::new(RwLock::new(state)));
        Self {
            client,
            config,
            origin,
            state,
            reached,
            awaited: Mutex::default(),
            touch: watch::Sender::new(Ok(())),
            failure: Default::default(),
        }
    }

    /// Returns only when the store must be opened again.
    pub(super) async fn follow(&self) {
        loop {
            match self.watch().await {
                Ok(()) | Err(OpenError::Write(_)) => sleep(PAUSE).await,
                Err(error) => return self.fail(error.to_string()),
            }
        }
    }

    fn fail(&self, why: String) {
        self.touch.send_modify(|touch| *touch = Err(WriteError::Refused(why.clone())));
        self.failure.send_modify(|failure| *failure = Some(why));
    }

    async fn watch(&self) -> Result<(), OpenError> {
        let (connection, Range { key, end, .. }) = (self.client.connection().await?, Range::under(ALL));
        let create = NewWatch { key, end, start: self.origin.theirs(*self.reached.borrow()) + 1 };
        let give_up = |error: &WriteError| connection.give_up_on(error);
        let mut replies = connection.stream(wire::WATCH, &WatchRequest { create }).await.inspect_err(give_up)?;
        loop {
            match replies.next().await.inspect_err(give_up)? {
                Events { compacted: 1.., .. } => return self.reload().await,
                Events { canceled: true, .. } => return Ok(()),
                Events { events, .. } => self.apply(&events)?,
            }
        }
    }

    /// For a mirror that has been away for longer than etcd remembers.
    async fn reload(&self) -> Result<(), OpenError> {
        let config = Config { keys: self.state.read().keys.borrow().clone(), ..self.config.clone() };
        let (mut fresh, origin) = layout::load(&self.client, &config).await?;
        if origin != self.origin {
            return Err(replaced());
        }
        let mut state = self.state.write();
        fresh.succeed(&mut state);
        *state = fresh;
        self.awaited.lock().clear();
        self.reached.send_replace(state.revision);
        Ok(())
    }

    /// etcd never parts the events of one revision.
    fn apply(&self, events: &[Event]) -> Result<(), OpenError> {
        let (mut state, now) = (self.state.write(), std::time::Instant::now());
        state.trim(now);
        for together in events.chunk_by(|a, b| a.pair.modified == b.pair.modified) {
            let head = together
                .iter()
                .find(|it| it.pair.key == HEAD.as_bytes())
                .and_then(|it| it.pair.value.split_first_chunk());
            if together.iter().any(|it| it.pair.key == META.as_bytes()) {
                return Err(replaced());
            }
            for event in together {
                let revision = self.origin.ours(event.pair.modified);
                match Key::parse(&event.pair.key) {
                    Key::Object(collection, key) => {
                        let entry = change(&mut state, (collection, key), revision, event, head.map(|it| it.1), now)?;
                        let writer = head.and_then(|(id, _): (&WriteId, _)| self.awaited.lock().remove(id));
                        writer.zip(entry).into_iter().for_each(|(writer, entry)| drop(writer.send(entry)));
                    }
                    Key::Turn(name) => _ = state.turns.insert(name.into(), revision),
                    _ => {}
                }
                state.revision = revision;
            }
        }
        self.reached.send_replace(state.revision);
        Ok(())
    }

    /// Waits until the mirror has come as far as etcd's `revision`, which must be that of a change of ours.
    pub(super) async fn reach(&self, revision: i64, deadline: Instant) -> Result<(), WriteError> {
        let (mut reached, wanted) = (self.reached.subscribe(), self.origin.ours(revision));
        while *reached.borrow_and_update() < wanted {
            if timeout(FIRST_PATIENCE, reached.changed()).await.is_err() {
                let connection = self.client.connection().await?;
                let error = connection.fault("its watch has fallen behind");
                if Instant::now() >= deadline {
                    return Err(error);
                }
                connection.give_up_on(&error);
            }
        }
        Ok(())
    }

    pub(super) async fn catch_up(&self, deadline: Instant) -> Result<(), WriteError> {
        let known = *self.reached.borrow();
        let found: Found =
            self.client.ask(wire::RANGE, &Range { keys_only: true, ..Range::of(HEAD) }, deadline).await?;
        match found.pairs.first().filter(|_| self.origin.ours(found.header.revision) >= known) {
            Some(head) => self.reach(head.modified, deadline).await,
            None => {
                let why = "etcd has lost the store, or has gone back to an earlier state of it";
                self.fail(why.into());
                Err(WriteError::Refused(why.into()))
            }
        }
    }

    /// One question to etcd serves all who have asked since the last. While it gets no answer, it keeps asking.
    pub(super) async fn serve_readers(&self, mut asking: mpsc::Receiver<Reply>) {
        let mut waiting = Vec::new();
        while self.failure.borrow().is_none() {
            let pause = if self.touch.borrow().is_ok() { TOUCH_PATIENCE } else { PAUSE };
            if timeout(pause, asking.recv_many(&mut waiting, MOST_AT_ONCE)).await == Ok(0) {
                return;
            }
            let outcome = self.catch_up(Instant::now() + TOUCH_PATIENCE).await;
            if self.failure.borrow().is_none() {
                // Every watch of the API waits on this, so none is woken for nothing.
                self.touch
                    .send_if_modified(|touch| std::mem::replace(touch, outcome.clone()).is_ok() != outcome.is_ok());
            }
            waiting.drain(..).for_each(|reply| drop(reply.send(outcome.clone())));
        }
    }

    /// Every server does this. Whichever comes second is refused, which does no harm.
    pub(super) async fn compact(&self) {
        loop {
            let revision = self.origin.theirs(*self.reached.borrow());
            sleep(COMPACT_EVERY).await;
            if let Err(error) = self.client.call::<()>(wire::COMPACT, &Compaction { revision }, COMPACT_EVERY).await {
                tracing::debug!("compacting: {error}");
            }
        }
    }
}

fn replaced() -> OpenError {
    OpenError::Broken("it was replaced or removed under this server".into())
}

/// `last` is the sealed value that a deletion leaves for watchers.
fn change<D>(
    state: &mut State<D>,
    (collection, key): (&str, &str),
    revision: Revision,
    event: &Event,
    last: Option<&[u8]>,
    now: std::time::Instant,
) -> Result<Option<Arc<Entry<D>>>, OpenError> {
    let (previous, open) = (state.get(collection, key), |sealed| state.keys.borrow().open(collection, key, sealed));
    let (value, sealed_with) = match (event.is_deletion, &previous) {
        (false, _) => open(&event.pair.value)
            .map_err(|damage| OpenError::Damaged(vec![format!("{collection} {key:?} ({damage})")]))?,
        (true, Some(previous)) => last.and_then(|last| open(last).ok()).unwrap_or((previous.value.clone(), None)),
        (true, None) => return Ok(None),
    };
    let entry = Arc::new(Entry { key: key.into(), revision, value, derived: OnceLock::new() });
    state.apply(
        &collection.into(),
        Change { entry: entry.clone(), previous, deleted: event.is_deletion },
        sealed_with,
        now,
    );
    Ok(Some(entry))
}
