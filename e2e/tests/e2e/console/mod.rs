//! The web console, in headless Chromium.
//!
//! With a folder in `E2E_SCREENSHOTS`, each page that the tests pass is kept there in both themes and on a narrow screen.

mod administration;
mod guards;
mod journey;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use evenkeel_e2e::browser::{Browser, ENTER};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::wait;

use crate::cluster::{Cluster, same};
use crate::people::PASSWORD;

const URL: &str = "https://console-openshift-web-console.apps.localhost";
const MARKUP: &str = "<img src=x onerror=document.title=1><b>bold</b>";

impl Cluster {
    fn await_console(&self) -> Result<()> {
        wait::until("the console", || same(words(&format!("curl -sSk {URL}/healthz")).succeeds()?, "ok"))
    }

    /// A new user's browser, which has logged in on its way to `path`.
    fn browser_of(&self, name: &str, number: u16, path: &str) -> Result<Browser> {
        same(self.await_console().and_then(|()| self.person(name, "")?.run("oc whoami --show-console"))?, URL)?;
        let browser = Browser::start(number)?;
        browser.open(&format!("{URL}{path}"))?;
        review(&browser, "login")?;
        log_in(&browser, name).map(|()| browser)
    }
}

fn log_in(browser: &Browser, name: &str) -> Result<()> {
    browser.fill("username", name)?;
    browser.fill("password", &format!("{PASSWORD}{ENTER}"))?;
    browser.shows(".user", &[name])
}

/// What holds for every page: no script has failed, all controls have names, and it fits a narrow screen.
pub(crate) fn review(browser: &Browser, name: &str) -> Result<()> {
    wait::until("the page to be whole", || same(browser.text(".loading")?, ""))?;
    same(browser.errors()?, [""; 0])?;
    let unnamed = "return [...document.querySelectorAll('a, button, input:not([type=hidden]), select, textarea')]
        .filter(it => !(it.ariaLabel || it.labels?.length || (it.matches('a, button') && it.textContent.trim()))).map(it => it.outerHTML)";
    same(browser.run(unnamed)?.to_string(), "[]")?;
    let folder = std::env::var_os("E2E_SCREENSHOTS").map(PathBuf::from);
    for (view, width, scheme) in [("narrow", 390, "light"), ("dark", 1280, "dark"), ("light", 1280, "light")] {
        browser.resize(width, 800)?;
        browser.prefer(scheme)?;
        let overflow =
            browser.run("const page = document.documentElement; return page.scrollWidth - page.clientWidth")?;
        folder.iter().try_for_each(|folder| browser.photograph(&folder.join(format!("{name}-{view}.png"))))?;
        ensure!(overflow.as_i64() <= Some(0), "{name} is wider than a screen of {width}");
    }
    Ok(())
}

/// Replaces a text in the editor, as typing would.
fn edit(browser: &Browser, old: &str, new: &str) -> Result<()> {
    let script = format!("const area = document.querySelector('.editor textarea'), at = area.value.indexOf({old:?});
        area.focus(); area.setSelectionRange(at, at + {}); return at >= 0 && document.execCommand('insertText', false, {new:?})", old.len());
    wait::until(&format!("{old:?} in the editor"), || same(browser.run(&script)?, true))
}
