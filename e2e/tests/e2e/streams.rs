//! `logs`, `exec` and `rsh`.

use std::process::Stdio;

use anyhow::Result;
use evenkeel_e2e::process::{Run, Running};
use serde_json::json;

use crate::cluster::{STAY, holds, pod, same, with_cluster};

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
        for client in ["oc", "kubectl"] {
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
fn rsh_gives_a_terminal_and_the_exit_code() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("box", STAY, json!({})))?;
        // `script` gives the client a terminal, and types into it what is written to the pipe.
        let (keys, mut keyboard) = std::io::pipe()?;
        let mut script = cluster.command("script --quiet --return --flush /dev/null --command");
        script.arg("stty rows 31 cols 97; exec oc rsh box").stdin(Stdio::from(keys));
        let mut session = Running::start(&mut script)?;
        let mut type_in = |text: &str| std::io::Write::write_all(&mut keyboard, text.as_bytes());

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
