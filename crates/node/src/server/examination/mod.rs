//! `POST /examination`: what only this machine can see, for `evenkeel why`. The API server has checked the rights.

mod sockets;
mod visit;

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use evenkeel_evidence::examination::{self, Dial, File, Machine, Service, Sight, Task};
use evenkeel_netfilter::nftables::Nftables;
use evenkeel_netfilter::sysctl;
use futures::future::{OptionFuture, join_all};
use http::Response;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;

use super::{Body, Refusal, text, whole};
use crate::checks::goals;
use crate::container::Labels;
use crate::context::Shared;
use crate::reach::{Network, Resolver};

const MOST_BYTES: usize = 4 << 20;
/// Each takes a thread for a moment, and a socket until it is answered.
const TASKS_AT_ONCE: usize = 256;
/// Over all examinations.
static UNDER_WAY: Semaphore = Semaphore::const_new(TASKS_AT_ONCE);

/// The endpoints of each Service's address.
type Rules = BTreeMap<SocketAddrV4, Vec<SocketAddrV4>>;

struct Examination<'a> {
    context: &'a Shared,
    /// By the pod's UID.
    sockets: OnceCell<BTreeMap<String, Sight>>,
    rules: OnceCell<(u64, Option<Rules>)>,
    tasks: &'a [Task],
}

pub(super) async fn answer(context: &Shared, body: Incoming) -> Result<Response<Body>, Refusal> {
    let bytes = Limited::new(body, MOST_BYTES).collect().await.map_err(|_| Refusal::BrokenInput)?.to_bytes();
    let tasks: Vec<Task> = serde_json::from_slice(&bytes).map_err(Refusal::Tasks)?;
    let examination = Examination { context, sockets: OnceCell::new(), rules: OnceCell::new(), tasks: &tasks };
    let sights = join_all(tasks.iter().map(|task| Box::pin(examination.carry_out(task)))).await;
    Ok(text(whole(serde_json::to_string(&sights).map_err(Refusal::Tasks)?)))
}

impl Examination<'_> {
    async fn carry_out(&self, task: &Task) -> Sight {
        let _place = if matches!(task, Task::Sockets { .. }) { None } else { UNDER_WAY.acquire().await.ok() };
        let sight = match task {
            Task::Sockets { uid } => self.sockets.get_or_init(|| self.all_sockets()).await.get(uid).cloned(),
            Task::File { uid, container, path } => self.file(uid, container, path).await.map(Sight::File),
            Task::Dial { uid, host, port } => self.dial(uid, host, *port).await.map(Sight::Dial),
            Task::Service { name, address, dial } => Some(Sight::Service(self.service(name, *address, dial).await)),
            Task::Visit { router, host, secure, path } => {
                Some(Sight::Visit(visit::visit(*router, host, *secure, path).await))
            }
            Task::Machine => Some(Sight::Machine(self.machine().await)),
        };
        sight.unwrap_or(Sight::Nothing)
    }

    /// The name of the pod's folders. A UID that isn't that of a pod here is never made into a path.
    async fn local_uids(&self) -> BTreeMap<String, String> {
        let pods = self.context.pods().await.list();
        pods.iter()
            .filter_map(|pod| Some((pod.metadata.uid.clone()?, self.context.statics.local_uid(pod).into())))
            .collect()
    }

    async fn all_sockets(&self) -> BTreeMap<String, Sight> {
        let local = self.local_uids().await;
        let uids = self.tasks.iter().filter_map(|task| if let Task::Sockets { uid } = task { Some(uid) } else { None });
        let pods: Vec<_> =
            uids.filter_map(|uid| Some((uid.clone(), self.context.layout.pod(local.get(uid)?)))).collect();
        spawn_blocking(|| sockets::of_all(pods)).await.unwrap_or_default()
    }

    async fn file(&self, uid: &str, container: &str, path: &str) -> Option<File> {
        let runs = self.context.containers_of(self.local_uids().await.get(uid)?).into_iter();
        let last = runs.filter(|it| Labels::of(it).name == container).max_by_key(|it| Labels::of(it).attempt)?;
        let path = path.to_owned();
        let (path, found) = spawn_blocking(move || last.nearest_file(Path::new(&path))).await.ok()??;
        Some(File { path: path.display().to_string(), owner: found.uid(), group: found.gid(), mode: found.mode() })
    }

    async fn dial(&self, uid: &str, host: &str, port: u16) -> Option<Dial> {
        let folders = self.context.layout.pod(self.local_uids().await.get(uid)?);
        let network = Network::of_pod(&folders)?;
        let address = Resolver::of_pod(&folders).resolve(&network, host).await;
        let dialling = address.as_ref().ok().map(|ip| network.dial(SocketAddrV4::new(*ip, port)));
        Some(Dial { failure: OptionFuture::from(dialling).await.and_then(Result::err), address })
    }

    async fn service(&self, name: &str, address: SocketAddrV4, dial: &[SocketAddrV4]) -> Service {
        let config = &self.context.config;
        let read = async || {
            let revision = config.proxy.as_ref().map_or(0, |proxy| proxy.borrow().revision);
            (revision, OptionFuture::from(config.read_rules.map(spawn_blocking)).await.and_then(|it| it.ok()?.ok()))
        };
        let (revision, rules) = self.rules.get_or_init(read).await;
        let programmed = rules.as_ref().map(|rules| rules.get(&address).cloned().unwrap_or_default());
        let seen = Service { revision: *revision, programmed, ..Service::default() };
        let Some(network) = config.vantage.network() else { return seen };
        let (resolver, name) = (Resolver::asking(config.dns_address), format!("{name}.{}", config.cluster_domain));
        let dials = dial.iter().map(async |to| (*to, network.dial(*to).await.err()));
        let (resolved, dialled) = tokio::join!(resolver.resolve(&network, &name), join_all(dials));
        Service { resolved: Some(resolved), dialled, ..seen }
    }

    async fn machine(&self) -> Machine {
        let config = &self.context.config;
        let paths = config.vantage.network().map(async |network| {
            let attempt = async |(to, address)| {
                let failure = goals::attempt(&network, &to, address, &config.cluster_domain).await.err();
                examination::Path { to, address, failure }
            };
            join_all(goals::current(&self.context.cluster, config).await.into_iter().map(attempt)).await
        });
        let (tracked, paths) = (sysctl::tracked_connections(), OptionFuture::from(paths).await.unwrap_or_default());
        let chains = || Nftables::open().ok()?.chains(|table| !table.starts_with("evenkeel")).ok();
        let chains = spawn_blocking(chains).await.ok().flatten();
        let dropping = chains.into_iter().flatten().filter(|chain| chain.drops_any);
        Machine { paths, tracked, dropping_chains: dropping.take(16).map(|chain| chain.to_string()).collect() }
    }
}
