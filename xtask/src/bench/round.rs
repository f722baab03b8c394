//! The measurements of one fresh cluster. Apart from how it is started, nothing here knows whose it is.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::platform::{Api, Platform, Watch};
use evenkeel_e2e::process::{Process, Run, Running, words};
use evenkeel_e2e::worker::Worker;
use evenkeel_e2e::{http, registry, sandbox, wait};
use serde_json::{Value, json};

use super::table::{self, Figures, Measure};
use super::{console, growth, upgrade};
use evenkeel_e2e::upstream;

/// What a run can be limited to. Each needs a cluster, so the cold start is always measured.
pub(super) const GROUPS: &[&str] = &[
    "start",
    "idle",
    "pod",
    "pods",
    "why",
    "api",
    "rollout",
    "router",
    "routing",
    upgrade::GROUP,
    console::GROUP,
    growth::GROUP,
];

pub(super) const PODS: &str = "/api/v1/namespaces/default/pods";
pub(super) const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub(super) const SERVICES: &str = "/api/v1/namespaces/default/services";
const CONFIG_MAPS: &str = "https://127.0.0.1:6443/api/v1/namespaces/default/configmaps";
const SERVICE_IP: &str = "172.30.0.100";

/// The pause between tries where nothing tells of a change, and so the error of the cold start.
const TICK: Duration = Duration::from_millis(10);
pub(super) const SETTLING: Duration = Duration::from_secs(10);
const IDLING: Duration = Duration::from_secs(20);
const MANY_PODS: usize = 100;
const CLIENTS: usize = 64;
/// About 10,000. `hey` gives each client the same number of requests.
const OBJECTS: usize = 157 * CLIENTS;

#[derive(Clone, Copy)]
pub(super) enum Subject {
    Evenkeel,
    WithoutConsole,
    /// With room for many nodes.
    Roomy,
    Upstream,
}

impl Subject {
    /// Returns its kubeconfig once its API answers, with the processes to keep.
    fn start(self) -> Result<(PathBuf, Vec<Running>)> {
        match self {
            Self::Evenkeel => Platform::up("").map(|platform| (platform.kubeconfig, vec![platform.supervisor])),
            Self::WithoutConsole => Platform::up("--without console").map(|it| (it.kubeconfig, vec![it.supervisor])),
            Self::Roomy => Platform::up(growth::FLAGS).map(|it| (it.kubeconfig, vec![it.supervisor])),
            Self::Upstream => upstream::start(),
        }
    }

    /// Upstream is left with one node, which favours it.
    pub(super) fn add_workers(self) -> Result<Vec<Worker>> {
        match self {
            Self::Evenkeel | Self::WithoutConsole | Self::Roomy => (2..=3).map(Worker::add).collect(),
            Self::Upstream => Ok(Vec::new()),
        }
    }
}

pub(super) struct Round {
    pub(super) subject: Subject,
    pub(super) api: Api,
    pub(super) kubeconfig: PathBuf,
    /// The processes that were there before the cluster.
    pub(super) bystanders: Vec<u32>,
    figures: Figures,
}

/// For [`Subject::Roomy`], `groups` are turns of growth instead.
pub(super) fn measure(subject: Subject, groups: &[&str], simulator: &Path) -> Result<Figures> {
    let _registry = registry::start()?;
    let bystanders = Process::all()?.iter().map(|process| process.id).collect();
    // Earlier work, such as copying the binary, isn't left for the cluster's first fsync to pay for.
    words("sync --file-system /var/lib").succeeds()?;

    let began = Instant::now();
    let (kubeconfig, _servers) = subject.start()?;
    let mut round = Round { subject, api: Api::open(&kubeconfig)?, kubeconfig, bystanders, figures: Figures::new() };
    round.first_answer()?;
    round.note(&table::COLD_START, began.elapsed().as_secs_f64());

    type Step = fn(&mut Round) -> Result<()>;
    let steps: [(&str, Step); 10] = [
        ("idle", Round::idle),
        ("pod", Round::one_pod),
        ("pods", Round::many_pods),
        ("why", Round::why),
        ("api", Round::requests),
        ("rollout", Round::rollouts),
        ("router", Round::router),
        ("routing", Round::routing),
        (upgrade::GROUP, Round::upgrade),
        (console::GROUP, Round::console),
    ];
    for (group, step) in steps {
        if groups.contains(&group) {
            step(&mut round)?;
        }
    }
    if matches!(subject, Subject::Roomy) {
        groups.iter().try_for_each(|turn| round.grow(simulator, turn))?;
    }
    Ok(round.figures)
}

impl Round {
    pub(super) fn note(&mut self, measure: &Measure, figure: f64) {
        self.note_as(measure.name.into(), figure);
    }

    pub(super) fn note_as(&mut self, name: String, figure: f64) {
        eprintln!("  {name}: {figure:.3}");
        self.figures.insert(name, figure);
    }

    fn first_answer(&self) -> Result<()> {
        let ports = json!([{"port": 80, "targetPort": 8080}]);
        let spec = json!({"selector": {"app": "first"}, "clusterIP": SERVICE_IP, "ports": ports});
        let service = json!({"metadata": {"name": "first"}, "spec": spec});
        for (path, object) in [(SERVICES, service), (DEPLOYMENTS, deployment("first", 1))] {
            wait::every(TICK, path, || self.api.call("POST", path, Some(&object)))?;
        }
        let address = format!("{SERVICE_IP}:80").parse()?;
        // A lost packet is not waited for: the kernel would send it again only after a second.
        let answer = wait::every(TICK, "the Service", || {
            http::text(http::send(TcpStream::connect_timeout(&address, TICK)?, "GET", "/", "")?)
        })?;
        ensure!(answer.starts_with("first-"), "the Service answered {answer:?}");
        Ok(())
    }

    /// The cluster's own processes: neither the benchmark's nor the application's.
    fn processes(&self) -> Result<Vec<Process>> {
        let mut all = Process::all()?;
        all.retain(|process| !self.bystanders.contains(&process.id) && !["kubectl", "app"].contains(&&*process.name));
        Ok(all)
    }

    /// In MiB. A shared page is divided among the processes that share it.
    pub(super) fn memory(&self) -> Result<f64> {
        let pss = |process: &Process| {
            let summary = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", process.id)).ok()?;
            summary.lines().find_map(|line| line.strip_prefix("Pss:"))?.split_whitespace().next()?.parse::<f64>().ok()
        };
        Ok(self.processes()?.iter().filter_map(pss).sum::<f64>() / 1024.0)
    }

    fn idle(&mut self) -> Result<()> {
        let ticks = || -> Result<u64> { Ok(self.processes()?.iter().map(|process| process.ticks).sum()) };
        std::thread::sleep(SETTLING);
        let (before, began) = (ticks()?, Instant::now());
        std::thread::sleep(IDLING);
        // A tick is a hundredth of a second, so ticks a second are percent.
        let share = ticks()?.saturating_sub(before) as f64 / began.elapsed().as_secs_f64();
        self.note(&table::IDLE_CPU, share);
        self.note(&table::IDLE_MEMORY, self.memory()?);
        Ok(())
    }

    fn one_pod(&mut self) -> Result<()> {
        let mut times = Vec::new();
        for number in 0..7 {
            let name = format!("single-{number}");
            let mut pod = template(&name);
            pod["metadata"]["name"] = json!(name);
            let mut events = self.api.watch(PODS)?;
            let began = Instant::now();
            self.api.call("POST", PODS, Some(&pod))?;
            count(&mut events, &name, 1, is_ready)?;
            times.push(began.elapsed().as_secs_f64() * 1000.0);
            self.api.call("DELETE", &format!("{PODS}/{name}"), None)?;
            count(&mut events, &name, 1, is_gone)?;
            // Upstream looks at its containers once a second. Start each pod at another point of that second.
            std::thread::sleep(Duration::from_millis(143) * number);
        }
        self.note(&table::ONE_POD, table::median(times).context("no pod was timed")?);
        Ok(())
    }

    fn many_pods(&mut self) -> Result<()> {
        let mut events = self.api.watch(PODS)?;
        let began = Instant::now();
        self.api.call("POST", DEPLOYMENTS, Some(&deployment("many", MANY_PODS)))?;
        count(&mut events, "many", MANY_PODS, is_ready)?;
        self.note(&table::PODS_UP, began.elapsed().as_secs_f64());

        std::thread::sleep(SETTLING);
        self.note(&table::PODS_MEMORY, self.memory()?);

        let mut events = self.api.watch(PODS)?;
        let began = Instant::now();
        self.api.call("DELETE", &format!("{DEPLOYMENTS}/many"), None)?;
        count(&mut events, "many", MANY_PODS, is_gone)?;
        self.note(&table::PODS_DOWN, began.elapsed().as_secs_f64());
        Ok(())
    }

    fn requests(&mut self) -> Result<()> {
        let authorization = format!("Authorization: Bearer {}", self.token()?);
        let mut object = json!({"metadata": {"name": "one"}, "data": {"text": "x".repeat(1024)}});
        self.api.call("POST", "/api/v1/namespaces/default/configmaps", Some(&object))?;
        // Upstream's five random characters would repeat among this many, but it then draws again.
        object["metadata"] = json!({"generateName": "load-"});

        let post =
            ["-H", &authorization, "-m", "POST", "-T", "application/json", "-d", &object.to_string(), CONFIG_MAPS];
        self.note(&table::CREATES, rate(OBJECTS, 201, &post)?);
        self.note(&table::GETS, rate(3 * OBJECTS, 200, &["-H", &authorization, &format!("{CONFIG_MAPS}/one")])?);

        let mut list = words("curl --silent --fail --insecure --http1.1 --write-out %{time_total} --header");
        list.arg(authorization).arg(format!("{CONFIG_MAPS}?resourceVersion=0")).env("LC_ALL", "C").arg("--output");
        let file = sandbox::scratch("list.json")?;
        list.arg(&file);
        let times = (0..5).map(|_| Ok(list.succeeds()?.parse::<f64>()? * 1000.0)).collect::<Result<_>>()?;
        let listed: Value = serde_json::from_slice(&std::fs::read(file)?)?;
        ensure!(listed["items"].as_array().is_some_and(|items| items.len() > OBJECTS), "the list lacks objects");
        self.note(&table::LIST, table::median(times).context("no list was timed")?);
        self.note(&table::OBJECTS_MEMORY, self.memory()?);
        Ok(())
    }

    /// A service account's token, so that each request is authenticated and authorized as a workload's would be.
    fn token(&self) -> Result<String> {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
        let account = json!({"kind": "ServiceAccount", "name": "default", "namespace": "default"});
        let binding = json!({"metadata": {"name": "load"}, "roleRef": role, "subjects": [account]});
        self.api.call("POST", "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings", Some(&binding))?;
        let issued = self.api.call(
            "POST",
            "/api/v1/namespaces/default/serviceaccounts/default/token",
            Some(&json!({"spec": {}})),
        )?;
        let token = issued["status"]["token"].as_str().context("no token was issued")?;
        wait::until("the binding", || words(&format!("curl -skf --oauth2-bearer {token} {CONFIG_MAPS}")).succeeds())?;
        Ok(token.to_owned())
    }
}

/// Requests a second, as `hey` finds. Each must be answered with `code`.
fn rate(requests: usize, code: u16, arguments: &[&str]) -> Result<f64> {
    // Without a host, hey puts the address and its port where TLS allows only a name.
    let report = words(&format!("hey -n {requests} -c {CLIENTS} -host localhost")).args(arguments).succeeds()?;
    ensure!(report.contains(&format!("[{code}]\t{requests} responses")), "some requests failed:\n{report}");
    let rate = report.lines().find_map(|line| line.trim().strip_prefix("Requests/sec:"));
    Ok(rate.context("hey gave no rate")?.trim().parse()?)
}

pub(super) fn template(app: &str) -> Value {
    let container = json!({"name": "app", "image": format!("{}/app:1", registry::ADDRESS)});
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}})
}

pub(super) fn deployment(app: &str, replicas: usize) -> Value {
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template(app)});
    json!({"metadata": {"name": app}, "spec": spec})
}

/// Reads a watch until `wanted` pods of `app` have each had an event that passes `test`.
pub(super) fn count(events: &mut Watch, app: &str, wanted: usize, test: fn(&Value) -> bool) -> Result<()> {
    let mut seen = BTreeSet::new();
    while seen.len() < wanted {
        let event = events.next_event().with_context(|| format!("after {} of {wanted} pods", seen.len()))?;
        let metadata = &event["object"]["metadata"];
        if metadata["labels"]["app"] == app && test(&event) {
            seen.insert(metadata["name"].to_string());
        }
    }
    Ok(())
}

pub(super) fn is_ready(event: &Value) -> bool {
    let mut conditions = event["object"]["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub(super) fn is_gone(event: &Value) -> bool {
    event["type"] == "DELETED"
}
