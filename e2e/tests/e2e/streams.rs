//! `logs`, `exec`, `attach`, and the commands that are built on them.

use std::fs;
use std::io::{PipeWriter, Write};
use std::process::{Command, Stdio};

use anyhow::Result;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{root, sandbox, wait};
use serde_json::json;

use crate::cluster::{Cluster, SHELL, STAY, holds, is_against_upstream, pod, same, with_cluster, with_evenkeel};

/// Makes a client speak as those before 1.30 do.
const SPDY: &str = "env KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false kubectl";

/// Starts a command, with a pipe to its input.
fn converse(command: &mut Command) -> Result<(Running, PipeWriter)> {
    let (keys, keyboard) = std::io::pipe()?;
    let running = Running::start(command.stdin(Stdio::from(keys)))?;
    Ok((running, keyboard))
}

/// The same on a terminal of 31 rows and 97 columns, which `script` provides.
fn on_terminal(cluster: &Cluster, line: &str) -> Result<(Running, PipeWriter)> {
    let mut script = cluster.command("script --quiet --return --flush /dev/null --command");
    converse(script.arg(format!("stty rows 31 cols 97; exec {line}")))
}

#[test]
fn logs_follow_a_container_to_its_end() -> Result<()> {
    with_cluster(|cluster| {
        let script =
            "mkfifo /tmp/say; echo first; cat /tmp/say >&2; until [ -e /tmp/end ]; do usleep 20000; done; echo last";
        let mut talker = pod("talker", script, json!({}));
        talker["spec"]["restartPolicy"] = json!("Never");
        cluster.start(&talker)?;

        let mut follow = Running::start(&mut cluster.command("oc logs -f talker"))?;
        follow.prints("first\n")?;
        cluster.shell("talker", "echo second >/tmp/say").succeeds()?;
        follow.prints("second\n")?;
        // The container's end may cut this command short.
        cluster.shell("talker", "touch /tmp/end").outcome()?;
        let followed = follow.finish()?;
        same((followed.status.code(), followed.stdout.as_str()), (Some(0), "first\nsecond\nlast\n"))?;

        same(cluster.run("kubectl logs talker --tail=1")?, "last")?;
        holds(&cluster.run("kubectl logs talker --timestamps")?, &["Z first\n"])?;
        holds(&cluster.refused("oc logs talker --previous")?, &["previous terminated container"])
    })
}

#[test]
fn exec_carries_input_both_outputs_and_the_exit_code() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("box", STAY, json!({})))?;
        let input = "0123456789abcde\n".repeat(65_536);
        for client in ["oc", "kubectl", SPDY] {
            let mut exec = cluster.command(&format!("{client} exec -i box -- sh -c"));
            let outcome = exec.arg("cat; echo complaint >&2; exit 42").input(&input)?.outcome()?;
            same((outcome.status.code(), outcome.stdout.len()), (Some(42), input.len()))?;
            assert!(outcome.stdout == input, "the output differs from the input");
            holds(&outcome.stderr, &["complaint\n"])?;
            holds(&cluster.refused(&format!("{client} exec box -- no-such-program"))?, &["no-such-program"])?;
        }
        Ok(())
    })
}

#[test]
fn logs_and_exec_come_in_the_older_websocket_protocols() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("box", &format!("echo said; {STAY}"), json!({})))?;
        cluster.await_output("oc logs box", &["said"])?;
        let seen = cluster.command("python3").arg(root().join("e2e/scripts/protocols.py")).succeeds()?;
        holds(&seen, &[r"binary: b'said\n", r"base64: b'said\n", r"[b'\x01', b'\x01hi\n']", "[b'1', b'1aGkK']"])
    })
}

#[test]
fn a_slow_reader_gets_the_end_of_a_commands_output() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.start(&pod("box", STAY, json!({})))?;
        // The command ends at once, and its output waits in the sockets while the client pings.
        let read = |size| format!("oc exec box -- head -c {size} /dev/zero | (sleep 22; wc -c) &");
        let script = [500_000, 2_000_000, 4_000_000].map(read).concat() + "wait";
        holds(&cluster.command("sh -c").arg(script).succeeds()?, &["500000", "2000000", "4000000"])
    })
}

#[test]
fn rsh_gives_a_terminal_and_the_exit_code() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("box", STAY, json!({})))?;
        let (mut session, mut keyboard) = on_terminal(cluster, "oc rsh box")?;
        let mut type_in = |text: &str| keyboard.write_all(text.as_bytes());

        session.prints("# ")?;
        type_in("tty; until [ \"$(stty size)\" = '31 97' ]; do usleep 20000; done; echo sized$((1+1))\n")?;
        holds(&session.prints("sized2")?, &["/dev/pts/"])?;
        type_in("sh -c 'echo asleep$((1+1)); exec sleep 1000'\n")?;
        session.prints("asleep2")?;
        type_in("\x03")?;
        session.prints("^C")?;
        type_in("exit 23\n")?;
        same(session.finish()?.status.code(), Some(23))?;

        let without_terminal = cluster.command("oc rsh box tty").outcome()?;
        same((without_terminal.status.code(), without_terminal.stdout.trim()), (Some(1), "not a tty"))
    })
}

#[test]
fn attach_shares_a_containers_streams_and_run_gets_its_own() -> Result<()> {
    with_cluster(|cluster| {
        let script = "while read line; do echo out:$line; echo err:$line >&2; [ $line != end ] || exit 3; done";
        cluster.start(&pod("parrot", script, json!({"stdin": true})))?;
        let (mut first, mut one) = converse(&mut cluster.command("oc attach -i parrot"))?;
        one.write_all(b"one\n")?;
        first.prints("out:one\n")?;
        let (mut second, mut two) = converse(&mut cluster.command(&format!("{SPDY} attach -i parrot")))?;
        two.write_all(b"two\n")?;
        same(second.prints("\n")?, "out:two\n")?;
        // A client that leaves ends neither the container's input nor another's session.
        drop(two);
        holds(&second.finish()?.stderr, &["err:two\n"])?;
        one.write_all(b"end\n")?;
        let seen = first.finish()?;
        same((seen.status.code(), &*seen.stdout), (Some(0), "out:one\nout:two\nout:end\n"))?;

        // `run -i` sets `stdinOnce`, so that the container sees the end of its input.
        let input = "0123456789abcde\n".repeat(200_000);
        let mut run = cluster.command(&format!("oc run once -i --quiet --restart=Never --image={SHELL} -- sh -c"));
        let outcome = run.arg("cat; exit 5").input(&input)?.outcome()?;
        same(outcome.status.code(), Some(5))?;
        // Upstream may drop the last of a container's output.
        if !is_against_upstream() {
            same(outcome.stdout.len(), input.len())?;
        }

        for client in ["oc", SPDY] {
            let line = format!("{client} run typed -it --rm --restart=Never --image={SHELL} -- sh");
            let (mut session, mut keyboard) = on_terminal(cluster, &line)?;
            session.prints("command prompt")?;
            keyboard.write_all(b"until [ \"$(stty size)\" = '31 97' ]; do usleep 20000; done; echo sized$((1+1))\n")?;
            session.prints("sized2")?;
            keyboard.write_all(b"exit 23\n")?;
            same(session.finish()?.status.code(), Some(23))?;
            cluster.await_none("pod/typed")?;
        }
        Ok(())
    })
}

#[test]
fn a_shell_can_be_attached_to_again_after_the_platform_restarts() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.start(&pod("box", "exec sh", json!({"stdin": true, "tty": true})))?;
        let (mut session, mut keyboard) = on_terminal(cluster, "oc attach -it box")?;
        keyboard.write_all(b"kept=41; echo set$((kept))\n")?;
        session.prints("set41")?;
        cluster.platform.supervisor.kill()?;
        session.finish()?;
        *cluster = Cluster::up()?;
        wait::until("the node", || cluster.run("oc logs box"))?;
        let (mut session, mut keyboard) = on_terminal(cluster, "oc attach -it box")?;
        keyboard.write_all(b"echo still$((kept+1))\n")?;
        session.prints("still42").map(drop)
    })
}

#[test]
fn files_are_copied_both_ways_and_pods_and_nodes_are_debugged() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("box", STAY, json!({"env": [{"name": "WHOSE", "value": "the pod's"}]})))?;
        let folder = sandbox::scratch("files")?.display().to_string();
        fs::create_dir_all(format!("{folder}/source/inner"))?;
        let content: Vec<u8> = (0..3_000_000_u32).map(|at| at.wrapping_mul(2_654_435_761).to_be_bytes()[0]).collect();
        fs::write(format!("{folder}/source/inner/data"), content)?;
        fs::create_dir(format!("{folder}/synced"))?;
        for line in [
            format!("oc cp {folder}/source box:/tmp/copied"),
            format!("{SPDY} cp box:/tmp/copied {folder}/copied"),
            format!("oc rsync {folder}/source box:/tmp"),
            format!("oc rsync box:/tmp/source/ {folder}/synced"),
        ] {
            cluster.run(&line)?;
        }
        for copy in ["copied", "synced"] {
            words(&format!("diff -r {folder}/source {folder}/{copy}")).succeeds()?;
        }

        same(cluster.command("oc debug pod/box --quiet -- sh -c").arg("echo $WHOSE").succeeds()?, "the pod's")?;
        let beside = format!("kubectl debug box -i -c peek --image={SHELL} --target=main -- sh");
        cluster.command(&beside).input("cat /proc/1/comm; exit\n")?.succeeds()?;
        cluster.await_output("kubectl logs box -c peek", &["app"])?;

        // Upstream lacks the class that `oc` asks for.
        if is_against_upstream() {
            cluster.run("kubectl create priorityclass openshift-user-critical --value=1000000000")?;
        }
        let mut on_node = cluster.command(&format!("oc debug node/node1 --quiet --image={SHELL} -- sh -c"));
        on_node.arg(format!("ls /host{folder}/source; ip address show eth0"));
        holds(&on_node.succeeds()?, &["inner", "192.0.2.2"])
    })
}
