// What makes pages live, sends forms without losing them, and follows logs. Markup comes only from the server.
"use strict";

const root = document.documentElement;
const SILENCE_MS = 15000;
const MOST_LOG_CHARACTERS = 2000000;

root.classList.add("scripted");
root.dataset.theme = localStorage.getItem("theme") ?? "";

/** @type {(id: string) => HTMLElement} */
const byId = (id) => document.getElementById(id);

/** Parses without loading or running anything. @type {(html: string) => Document} */
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

/** @param {string} text Empty while all is well. */
function showConnection(text) {
  Object.assign(byId("connection"), { textContent: text, hidden: !text });
  root.classList.toggle("lost", Boolean(text));
}

/**
 * Makes the children of `old` those of `fresh`. Nodes stay where they can, and with them focus, selection and typed text.
 * @param {Element} old
 * @param {Element} fresh
 */
function morph(old, fresh) {
  const keyOf = (/** @type {Node} */ node) => node.dataset?.key ?? node.id ?? "";
  const keyed = new Map([...old.children].filter(keyOf).map((child) => [keyOf(child), child]));
  const wanted = [...fresh.childNodes];
  const wantedKeys = new Set(wanted.map(keyOf));
  keyed.forEach((child, key) => wantedKeys.has(key) || child.remove());
  let place = old.firstChild;
  for (const node of wanted) {
    const key = keyOf(node);
    const match = key ? keyed.get(key) : place && !keyOf(place) && place;
    keyed.delete(key);
    const kept = match && match.nodeName === node.nodeName ? match : null;
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? node, place);
    if (kept && !kept.isEqualNode(node)) update(kept, node);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

/** @type {(old: Node, fresh: Node) => void} */
function update(old, fresh) {
  if (!(old instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  // These are the visitor's or this script's.
  const isFollowed = (/** @type {string} */ name) => name !== "open" && name !== "aria-busy";
  for (const name of old.getAttributeNames().filter(isFollowed)) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (isFollowed(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  morph(old, fresh);
}

/** @returns {Promise<void>} Once the page is being looked at. */
function untilVisible() {
  return new Promise((done) => {
    const check = () => (document.hidden ? document.addEventListener("visibilitychange", check, { once: true }) : done());
    check();
  });
}

/**
 * Reads one stream of news to its end.
 * @param {Response} response
 * @param {(news: any) => void} take
 */
async function readLines(response, take) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    lines.forEach((line) => take(JSON.parse(line)));
  }
}

/**
 * Follows news until they say that they end, connecting again whenever need be.
 * @param {string} url
 * @param {"live" | "log"} wish
 * @param {(news: any) => void} take
 */
async function follow(url, wish, take) {
  for (let failures = 0, hasEnded = false; !hasEnded; failures += 1) {
    await untilVisible();
    const stop = new AbortController();
    let watchdog = setTimeout(() => stop.abort(), SILENCE_MS);
    let trouble = "The connection to the cluster is lost. Trying again…";
    try {
      const response = await fetch(url, { headers: { "x-console": wish }, signal: stop.signal });
      if (response.status === 401) return logInAgain();
      if (!response.ok) {
        trouble = parse(await response.text()).querySelector("[data-failure] p + p")?.textContent ?? trouble;
        throw new Error(response.statusText);
      }
      await readLines(response, (news) => {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => stop.abort(), SILENCE_MS);
        failures = 0;
        showConnection("");
        hasEnded ||= Boolean(news.end);
        take(news);
        // Nobody sees it, so it needn't be rendered.
        if (document.hidden && wish === "live") stop.abort();
      });
    } catch {
      if (failures > 0) showConnection(trouble);
    }
    clearTimeout(watchdog);
    await new Promise((done) => setTimeout(done, Math.min(250 * 2 ** failures, 4000)));
  }
}

/** @type {() => HTMLInputElement[]} What has been typed, and is worth keeping over a login. */
const draftFields = () => [...document.querySelectorAll("main form[method=post] [name]:not([name=csrf], [type=password], button)")];

/** Reloading leads to the login, and from there back here. */
function logInAgain() {
  const fields = draftFields().map(({ name, value, checked }) => ({ name, value, checked }));
  sessionStorage.setItem("draft", JSON.stringify({ path: location.pathname, user: document.querySelector(".user").textContent, fields }));
  hasUnsavedText = false;
  location.reload();
}

function restoreDraft() {
  const draft = JSON.parse(sessionStorage.getItem("draft"));
  sessionStorage.removeItem("draft");
  if (draft?.path !== location.pathname || draft.user !== document.querySelector(".user").textContent) return;
  draftFields().forEach((field, index) => draft.fields[index]?.name === field.name && Object.assign(field, draft.fields[index]));
}

/** @param {Element} alert */
function showNotice(alert) {
  byId("notice").replaceChildren(alert);
  scrollTo(0, 0);
}

/**
 * A form that is refused stays as it was filled in.
 * @param {SubmitEvent} event
 */
async function submit(event) {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy") || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  form.setAttribute("aria-busy", "true");
  byId("notice").replaceChildren();
  try {
    const response = await fetch(form.getAttribute("action") ?? location.href, { method: "POST", body, headers: { "x-console": "form" } });
    if (response.status === 401) return logInAgain();
    if (response.redirected) {
      hasUnsavedText = false;
      return location.assign(response.url);
    }
    const page = parse(await response.text());
    const failure = page.querySelector("[data-failure]");
    if (failure) return showNotice(failure);
    byId("content").replaceChildren(...page.getElementById("content").childNodes);
    numberLines();
    byId("content").focus();
  } catch {
    const textContent = "The cluster didn't answer, so this may not have been done. What you typed is still here.";
    showNotice(Object.assign(document.createElement("p"), { className: "alert", role: "alert", textContent }));
  } finally {
    form.removeAttribute("aria-busy");
  }
}

let hasUnsavedText = false;

function numberLines() {
  const area = document.querySelector(".editor textarea");
  if (!area) return;
  const gutter = area.previousElementSibling;
  gutter.textContent = area.value.split("\n").map((_, index) => index + 1).join("\n");
  area.onscroll = () => (gutter.scrollTop = area.scrollTop);
}

/** @param {number} number From 1. */
function selectLine(number) {
  const area = document.querySelector(".editor textarea");
  const lines = area.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((sum, line) => sum + line.length + 1, 0);
  area.focus();
  area.setSelectionRange(start, start + (lines[number - 1]?.length ?? 0));
  area.scrollTop = (number / lines.length) * area.scrollHeight - area.clientHeight / 2;
}

/** @param {HTMLElement} log */
function followLog(log) {
  let length = 0;
  follow(log.dataset.log, "log", (news) => {
    if (news.state) byId("state").textContent = news.state;
    if (news.clear) log.replaceChildren();
    if (news.clear) length = 0;
    if (!news.text) return;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    const text = news.text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");
    log.append(text);
    for (length += text.length; length > MOST_LOG_CHARACTERS && log.childNodes.length > 1; log.firstChild.remove()) length -= log.firstChild.length;
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  });
}

/** @param {MouseEvent} event */
function click({ target }) {
  if (target.matches("[data-menu]")) target.ariaExpanded = String(target.ariaExpanded !== "true");
  if (target.matches("[data-line]")) selectLine(Number(target.dataset.line));
  if (target.matches("[data-theme-switch]")) {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  }
}

document.addEventListener("DOMContentLoaded", () => {
  const content = byId("content");
  if (!content) return;
  restoreDraft();
  numberLines();
  document.addEventListener("submit", submit);
  document.addEventListener("click", click);
  document.addEventListener("change", ({ target }) => target.closest("[data-choice]")?.submit());
  document.addEventListener("input", ({ target }) => {
    if (!target.closest(".editor")) return;
    hasUnsavedText = true;
    numberLines();
  });
  addEventListener("beforeunload", (event) => hasUnsavedText && event.preventDefault());
  document.querySelectorAll("[data-log]").forEach(followLog);
  if ("live" in content.dataset) follow(location.href, "live", (news) => news.html && morph(content, parse(news.html).body));
});
