//! What the console costs, on clusters of its own. Upstream has none to compare with.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{sandbox, wait};
use serde_json::json;

use super::round::Round;
use super::table;

pub(super) const GROUP: &str = "console";
const ROUTES: &str = "/apis/route.openshift.io/v1/namespaces/default/routes";

impl Round {
    pub(super) fn console(&mut self) -> Result<()> {
        for name in self.applications()? {
            self.api.call(
                "POST",
                ROUTES,
                Some(&json!({"metadata": {"name": name}, "spec": {"to": {"name": name}}})),
            )?;
        }
        let link = wait::until("the console", || evenkeel("console")?.succeeds())?;
        let (origin, code) = link.split_once("/auth/link?").context("no link")?;
        let curl = format!("curl -sSkfN -b {0} -c {0}", sandbox::scratch("cookies")?.display());
        words(&format!("{curl} -H Origin:{origin} -d {code} {origin}/auth/link")).succeeds()?;
        for (measure, wish, end) in
            [(&table::CONSOLE_PAGE, "", "</html>"), (&table::CONSOLE_LIVE, "live", "port-not-listening")]
        {
            let time = |_| {
                let (began, mut page) = (
                    Instant::now(),
                    Running::start(&mut words(&format!("{curl} -H X-Console:{wish} {origin}/projects/default")))?,
                );
                let (shown, time) = (page.prints(end)?, began.elapsed());
                ensure!(shown.matches("pod good").count() >= 200, "{shown}");
                Ok(time.as_secs_f64() * 1000.0)
            };
            self.note(measure, table::median((0..9).map(time).collect::<Result<_>>()?).context("no page was timed")?);
        }
        Ok(())
    }
}
