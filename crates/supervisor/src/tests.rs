//! The children here are shell scripts. Each write to their standard input is one report.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::remote::{self, ProcessStatus};
use crate::{Error, Lock, Outcome, Process, StopSignals, Supervisor, Timing, sockets};

const READY: &str = r#"printf '{"alive":{"ready":true}}' >&0"#;

fn supervise<'a>(lock: &'a Lock, script: &str, timing: Timing) -> Supervisor<'a> {
    let mut command = Command::new("sh");
    // A socket that is closed with the welcome unread would lose the reports.
    command.args(["-c", &format!("dd bs=64k count=1 >/dev/null 2>&1; {script}")]).current_dir(lock.dir());
    let process =
        Process { name: "test".into(), parts: vec![], logs: vec![], command, orders: ().into(), sockets: vec![] };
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
