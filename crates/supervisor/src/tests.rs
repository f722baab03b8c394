//! The children here are shell scripts. Each write to their standard input is one report.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::remote::{self, ProcessStatus};
use crate::{Error, Lock, Outcome, Process, StopSignals, Supervisor, Timing, sockets};

const READY: &str = r#"printf '{"alive":{"ready":true}}' >&0"#;

fn supervise<'a>(lock: &'a Lock, script: &str, timing: Timing) -> Supervisor<'a> {
    let (dir, script) = (lock.dir().to_owned(), script.to_owned());
    let command = Arc::new(move |program: &Path| {
        let mut command = Command::new("sh");
        // A socket that is closed with the welcome unread would lose the reports.
        command.args(["-c", &format!("dd bs=64k count=1 >/dev/null 2>&1; {script}")]).arg(program).current_dir(&dir);
        command
    });
    let (name, program, sockets) = ("test".into(), "old".into(), Arc::default());
    let process = Process { name, parts: vec![], logs: vec![], program, command, orders: ().into(), sockets };
    let timing = Timing { stop: Duration::from_millis(200), ..timing };
    Supervisor::new(lock, StopSignals::catch().unwrap(), vec![process], timing).unwrap()
}

/// Supervises `script` until its status is as wanted.
fn run_until(script: &str, timing: Timing, wanted: fn(&ProcessStatus) -> bool) -> ProcessStatus {
    let dir = tempfile::tempdir().unwrap();
    let lock = Lock::take(dir.path(), Duration::ZERO).unwrap();
    let mut supervisor = supervise(&lock, script, timing);
    let observe = |dir: &Path| {
        let deadline = Instant::now() + Duration::from_secs(60);
        let seen = std::iter::repeat_with(|| remote::status(dir).unwrap().unwrap().processes.remove(0))
            .inspect(|_| std::thread::sleep(Duration::from_millis(5)))
            .take_while(|_| Instant::now() < deadline)
            .find(wanted);
        assert!(matches!(Lock::take(dir, Duration::ZERO), Err(Error::Running { .. })));
        remote::stop(dir).unwrap();
        seen
    };
    let seen = std::thread::scope(|scope| {
        let observer = scope.spawn(|| observe(dir.path()));
        assert_eq!(supervisor.watch().unwrap(), Outcome::Asked);
        observer.join().unwrap().expect("the wanted status")
    });
    drop(supervisor);
    assert!(remote::status(dir.path()).unwrap().is_none());
    assert!(
        seen.pid.is_none_or(|pid| !Path::new(&format!("/proc/{pid}")).exists()),
        "the child outlived its supervisor"
    );
    seen
}

#[test]
fn a_child_that_dies_is_restarted() {
    let script = format!("echo >>runs; [ $(wc -l <runs) -gt 2 ] || exit 3; {READY}; exec sleep 100");
    let status = run_until(&script, Timing::default(), |status| status.ready);
    assert_eq!((status.restarts, status.last_failure.as_deref()), (2, Some("it ended with exit status: 3")));
}

#[test]
fn a_child_that_hangs_is_killed_and_restarted() {
    let timing = Timing { silence: Duration::from_millis(200), ..Timing::default() };
    let status = run_until("exec sleep 100", timing, |status| status.restarts > 0);
    assert_eq!(status.last_failure.as_deref(), Some("it showed no sign of life for 200ms"));
}

#[test]
fn a_child_makes_way_only_for_a_successor_that_has_come_far_enough() {
    let wait_for_turn =
        r#"printf '"awaitsTurn"' >&0; dd bs=64k count=1 >/dev/null 2>&1; kill -0 $(cat old) 2>/dev/null && exit 9"#;
    let script = format!(
        "case $0 in old) echo $$ >old; {READY};; exits) exit 3;; hangs) ;;
         beside) {READY};; after) {wait_for_turn}; {READY};; late) {wait_for_turn};; esac; exec sleep 100"
    );
    for (program, patience, insists, failure, is_replaced) in [
        ("beside", 60_000, false, None, true),
        ("after", 60_000, false, None, true),
        ("exits", 60_000, false, Some("it ended with exit status: 3"), false),
        ("hangs", 50, false, Some("it was not ready within 50ms"), false),
        ("hangs", 50, true, Some("it was not ready within 50ms"), true),
        ("late", 50, true, Some("it was not ready within 50ms"), true),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let lock = Lock::take(dir.path(), Duration::ZERO).unwrap();
        let mut supervisor = supervise(&lock, &script, Timing::default());
        let (courier, pid) =
            (supervisor.courier().unwrap().0, || remote::status(dir.path()).unwrap().unwrap().processes[0].pid);
        supervisor.start().unwrap();
        let found = std::thread::scope(|scope| {
            let asking = scope.spawn(|| {
                let (before, outcome) =
                    (pid(), courier.replace("test", program.as_ref(), Duration::from_millis(patience), insists));
                (outcome.err(), pid() != before, remote::stop(dir.path()).unwrap())
            });
            supervisor.watch().unwrap();
            asking.join().unwrap()
        });
        assert_eq!(found, (failure.map(String::from), is_replaced, ()), "{program}");
    }
}

#[test]
fn the_first_start_ends_in_readiness_or_a_cause() {
    let patient = Timing::default();
    let cases = [
        (&*format!("{READY}; exec sleep 100"), patient, None),
        ("exit 1", patient, Some("the test process could not start: it ended with exit status: 1")),
        (r#"printf '{"failed":{"cause":"no disk"}}' >&0"#, patient, Some("the test process could not start: no disk")),
        (
            "exec sleep 100",
            Timing { start: Duration::from_millis(50), ..patient },
            Some("the test process was not ready within 50ms"),
        ),
    ];
    for (script, timing, expected) in cases {
        let dir = tempfile::tempdir().unwrap();
        let lock = Lock::take(dir.path(), Duration::ZERO).unwrap();
        let outcome = supervise(&lock, script, timing).start().map_err(|error| error.to_string());
        assert_eq!(outcome, expected.map_or(Ok(None), |text| Err(text.into())));
    }
}

#[test]
fn waits_double_up_to_a_limit_and_start_over_after_a_steady_run() {
    let ms = Duration::from_millis;
    for (last, ran, next) in [(0, 1, 10), (10, 1, 20), (2560, 29_000, 5000), (5000, 1, 5000), (5000, 30_000, 10)] {
        assert_eq!(Timing::default().next_wait(ms(last), ms(ran)), ms(next));
    }
}

#[test]
fn the_lock_has_one_holder_and_can_be_waited_for() {
    let dir = tempfile::tempdir().unwrap();
    let first = Lock::take(dir.path(), Duration::ZERO).unwrap();
    assert!(matches!(Lock::take(dir.path(), Duration::from_millis(20)), Err(Error::Locked(_))));
    std::thread::spawn(move || drop(first));
    Lock::take(dir.path(), Duration::from_secs(60)).unwrap();
}

#[test]
fn a_port_in_use_is_named() {
    let first = sockets::listen(([127, 0, 0, 1], 0).into()).unwrap();
    let address = first.local_addr().unwrap();
    let expected = format!("port {} is already in use (TCP on 127.0.0.1)", address.port());
    assert_eq!(sockets::listen(address).unwrap_err().to_string(), expected);
}
