//! Headless Chromium, driven by WebDriver.

use std::net::TcpStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::process::{Run, Running, words};
use crate::{sandbox, wait};

pub const ENTER: &str = "\u{e007}";

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --ignore-certificate-errors";

pub struct Browser {
    /// The URL of its session.
    session: String,
    _driver: Running,
}

fn call(method: &str, url: &str, body: &Value) -> Result<Value> {
    let mut curl = words(&format!("curl -sS -X {method} -H Content-Type:application/json {url}"));
    if method == "POST" {
        curl.args(["--data-binary", "@-"]).input(&body.to_string())?;
    }
    let value = serde_json::from_str::<Value>(&curl.succeeds()?)?["value"].take();
    ensure!(value["error"].is_null(), "{method} {url} {body}: {}", value["message"]);
    Ok(value)
}

impl Browser {
    /// Each of a sandbox has another `number`, and cookies of its own.
    pub fn start(number: u16) -> Result<Self> {
        let (port, home) = (9515 + number, sandbox::scratch(&format!("browser-{number}"))?);
        std::fs::create_dir_all(&home)?;
        let _driver =
            Running::server("chromedriver", words(&format!("chromedriver --port={port}")).env("HOME", &home))?;
        wait::until("chromedriver", || Ok(TcpStream::connect(("127.0.0.1", port))?))?;
        let mut flags = Vec::from_iter(FLAGS.split_whitespace().map(String::from));
        flags.push(format!("--user-data-dir={}", home.display()));
        // Chromium doesn't start as root with its own sandbox.
        flags.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wishes = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}, "unhandledPromptBehavior": "accept"});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let started = call("POST", &sessions, &json!({"capabilities": {"alwaysMatch": wishes}}))?;
        let this =
            Self { session: format!("{sessions}/{}", started["sessionId"].as_str().context("no session")?), _driver };
        this.resize(1280, 800).map(|()| this)
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        call("POST", &format!("{}/{path}", self.session), &body)
    }

    pub fn resize(&self, width: u32, height: u32) -> Result<()> {
        let params = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.post("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params})).map(drop)
    }

    /// `light` or `dark`, as the system's setting.
    pub fn prefer(&self, scheme: &str) -> Result<()> {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post("goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": params})).map(drop)
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("url", json!({"url": url})).map(drop)
    }

    /// The body of a function, which may return a promise.
    pub fn run(&self, script: &str) -> Result<Value> {
        self.post("execute/sync", json!({"script": script, "args": []}))
    }

    /// `place` is an XPath if it starts with a slash, and otherwise a CSS selector. Live pages may replace an element at
    /// any time, so it is found anew for each try.
    fn act(&self, place: &str, steps: &[(&str, Value)]) -> Result<()> {
        wait::until(place, || {
            let using = if place.starts_with('/') { "xpath" } else { "css selector" };
            let found = self.post("element", json!({"using": using, "value": place}))?;
            let id = found[ELEMENT].as_str().context("no element")?;
            steps.iter().try_for_each(|(step, body)| self.post(&format!("element/{id}/{step}"), body.clone()).map(drop))
        })
    }

    pub fn click(&self, place: &str) -> Result<()> {
        self.act(place, &[("click", json!({}))])
    }

    /// The first button or link with this text.
    pub fn press(&self, text: &str) -> Result<()> {
        self.click(&format!("//*[self::button or self::a][normalize-space()={text:?} or b={text:?}]"))
    }

    pub fn type_in(&self, place: &str, keys: &str) -> Result<()> {
        self.act(place, &[("value", json!({"text": keys}))])
    }

    /// Replaces what a form's field holds.
    pub fn fill(&self, name: &str, text: &str) -> Result<()> {
        self.act(&format!("[name={name:?}]"), &[("clear", json!({})), ("value", json!({"text": text}))])
    }

    /// All that the elements show.
    pub fn text(&self, selector: &str) -> Result<String> {
        let text = self
            .run(&format!("return [...document.querySelectorAll({selector:?})].map(it => it.innerText).join('\\n')"))?;
        Ok(text.as_str().unwrap_or_default().into())
    }

    /// Waits until the elements show each of `parts`.
    pub fn shows(&self, selector: &str, parts: &[&str]) -> Result<()> {
        wait::until(&format!("{selector} to show {parts:?}"), || {
            let text = self.text(selector)?;
            ensure!(parts.iter().all(|part| text.contains(part)), "the page shows:\n{}", self.text("body")?);
            Ok(())
        })
    }

    /// What scripts have thrown and the content security policy has refused, since the last call.
    pub fn errors(&self) -> Result<Vec<String>> {
        let all: Vec<Value> = serde_json::from_value(self.post("se/log", json!({"type": "browser"}))?)?;
        Ok(all.iter().filter(|it| it["source"] != "network").map(|it| it["message"].to_string()).collect())
    }

    pub fn photograph(&self, file: &Path) -> Result<()> {
        let encoded = call("GET", &format!("{}/screenshot", self.session), &Value::Null)?;
        words("sh -c")
            .arg(r#"base64 -d >"$0""#)
            .arg(file)
            .input(encoded.as_str().unwrap_or_default())?
            .succeeds()
            .map(drop)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // What can't be closed here ends with the sandbox.
        let _ = call("DELETE", &self.session, &Value::Null);
    }
}
