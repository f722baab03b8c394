//! The catalog's controller: it copies brokers' catalogs, and takes instances and bindings through their lives.

mod bindings;
mod brokers;
mod choice;
mod credentials;
mod instances;
mod life;
mod link;
mod listing;
mod logins;
mod pace;
mod parameters;
mod request;
mod seats;
mod triggers;
mod world;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cluster, Error, Job, Key, Pulse, Queue};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use self::pace::Paces;
use self::seats::Seats;
use self::world::World;
use crate::template_broker::defaults;
use crate::{TemplateBroker, Transport};

/// Twice the seats that tenants' brokers can hold, so that those never stop the rest.
const TASKS_AT_ONCE: usize = 2 * seats::FOR_TENANTS;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Defaults,
    Broker(Key),
    Instance(Key),
    Binding(Key),
    /// Of a Secret.
    Login(Key),
    /// Looks again at all that is unfinished in a namespace, or everywhere if that is empty.
    Unfinished(String),
}

/// Why a task went no further.
#[derive(Debug, thiserror::Error)]
enum Stop {
    /// Until an object of the catalog changes.
    #[error("{1}")]
    Waits(&'static str, String),
    /// The same, but for something that may mend unannounced.
    #[error("{1}")]
    Retries(&'static str, String),
    #[error(transparent)]
    Api(#[from] Error),
}

/// On success, how soon to look again even if nothing changes.
type Again = Result<Option<Duration>, Error>;

struct Controller {
    cluster: Cluster,
    transport: Arc<dyn Transport>,
    own_broker: TemplateBroker,
    world: World,
    queue: Queue<Task>,
    seats: Seats,
    paces: Paces,
    /// The brokers whose catalogs are to be fetched before they are due.
    doubted: Mutex<BTreeSet<Key>>,
}

/// One look at one task.
struct Turn<'c> {
    controller: &'c Controller,
    task: Task,
    pulse: Pulse,
}

/// Runs until dropped. Only one may run in a cluster.
pub fn run(cluster: Cluster, transport: Arc<impl Transport>, own_broker: TemplateBroker) -> BoxFuture<'static, ()> {
    Box::pin(work(cluster, transport, own_broker))
}

async fn work(cluster: Cluster, transport: Arc<dyn Transport>, own_broker: TemplateBroker) {
    let (world, queue) = (World::watch(&cluster).await, Queue::default());
    let (seats, paces, doubted) = (Seats::new(queue.clone()), Paces::default(), Mutex::default());
    let controller = Arc::new(Controller { cluster, transport, own_broker, world, queue, seats, paces, doubted });
    let _observers = triggers::install(&controller).await;
    controller.queue.add(Task::Defaults);
    let jobs = stream::unfold(&controller.queue, |queue| async move { Some((queue.next().await, queue)) });
    jobs.for_each_concurrent(TASKS_AT_ONCE, |job| Box::pin(controller.take(job))).await;
}

impl Controller {
    async fn take(&self, job: Job<Task>) {
        let turn = Turn { controller: self, task: job.key().clone(), pulse: Pulse::new("the service catalog") };
        match turn.pulse.during(turn.reconcile()).await {
            Ok(Some(delay)) => self.queue.add_after(turn.task, delay),
            Ok(None) => {}
            Err(error) => {
                if !error.is_conflict() && !error.is_not_found() {
                    tracing::warn!(task = ?turn.task, %error, "failed; will try again");
                }
                job.retry();
            }
        }
        // A queue that never runs dry must not hold the thread.
        tokio::task::consume_budget().await;
    }

    /// Has a task try at once, whatever its back-off.
    fn wake(&self, task: Task) {
        self.paces.hasten(&task);
        self.queue.add(task);
    }

    fn doubt(&self, broker: Key) {
        self.doubted.lock().insert(broker.clone());
        self.queue.add(Task::Broker(broker));
    }
}

impl Turn<'_> {
    async fn reconcile(&self) -> Again {
        let Controller { cluster, world, queue, .. } = self.controller;
        match &self.task {
            Task::Defaults => defaults::install(cluster).await.map(|()| None),
            Task::Broker(key) => brokers::reconcile(self, key).await,
            Task::Instance(key) => instances::reconcile(self, key).await,
            Task::Binding(key) => bindings::reconcile(self, key).await,
            Task::Login(key) => logins::reconcile(self.controller, key).await,
            Task::Unfinished(namespace) => {
                world.unfinished(namespace).into_iter().for_each(|task| queue.add(task));
                Ok(None)
            }
        }
    }
}
