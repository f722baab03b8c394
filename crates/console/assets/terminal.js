// A terminal with as much of xterm as shells, pagers and editors use. Whatever it is sent is only ever drawn as text.
"use strict";

const COLOURS = ["#0c1116", "#f47067", "#57c87a", "#e0b457", "#6cb6ff", "#d2a8ff", "#56d4dd", "#d8e0e8",
  "#768390", "#ff938a", "#7ee2a0", "#f2cc7a", "#96d0ff", "#e2c5ff", "#8ae8ee", "#ffffff"];
const KEYS = {
  Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b", Delete: "\x1b[3~", Insert: "\x1b[2~", PageUp: "\x1b[5~", PageDown: "\x1b[6~",
};
const CURSOR_KEYS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
const MOST_PAST_LINES = 2000;
/** A control sequence with its parameters and its last letter, a string for the window, a short escape, or one character. */
const TOKEN = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b[\]P^_][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b([ -/]*[0-OQ-Z\\`-~])|([^\x1b])/uy;

/** @typedef {{colour?: string, ground?: string, isBold?: boolean, isUnderlined?: boolean, isInverse?: boolean}} Pen */
/** @typedef {{text: string, pen: Pen}} Cell */

/** @param {number} index One of xterm's 256. */
function colourOf(index) {
  if (index < 16) return COLOURS[index];
  if (index >= 232) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  return `rgb(${[36, 6, 1].map((unit) => Math.floor((index - 16) / unit) % 6).map((level) => level && 55 + 40 * level)})`;
}

class Grid {
  /** @type {Cell[][]} */ lines = [];
  /** @type {Cell[][]} Those that have scrolled off, and aren't drawn yet. */ past = [];
  /** @type {Cell[][] | null} The ordinary screen, while a program uses the other. */ shelved = null;
  /** @type {Pen} */ pen = {};
  x = 0;
  y = 0;
  saved = [0, 0];
  pending = "";
  showsCursor = true;
  usesApplicationKeys = false;

  /** @param {(text: string) => void} reply */
  constructor(reply) {
    this.reply = reply;
  }

  /** @type {(width: number, height: number) => void} */
  resize(width, height) {
    for (; this.y >= height; this.y -= 1) this.past.push(this.lines.shift());
    Object.assign(this, { width, height, top: 0, bottom: height - 1, x: Math.min(this.x, width - 1) });
    this.lines = Array.from({ length: height }, (_, y) => this.lines[y] ?? []);
  }

  /** @param {string} text */
  write(text) {
    const all = this.pending + text;
    let at = 0;
    while (at < all.length) {
      TOKEN.lastIndex = at;
      const found = TOKEN.exec(all);
      // A sequence that is cut waits for its rest; one that is malformed loses its first character.
      if (!found && all.length - at < 4096 && !/[\n\r]|\x1b./s.test(all.slice(at + 1))) break;
      at = found ? TOKEN.lastIndex : at + 1;
      if (found?.[2]) this.control(found[1], found[2]);
      else if (found?.[3]) this.escape(found[3]);
      else if (found?.[4]) this.put(found[4]);
    }
    this.pending = all.slice(at);
  }

  /** @param {string} text One character. */
  put(text) {
    if (text === "\r") this.x = 0;
    else if (text === "\n") this.down();
    else if (text === "\b") this.moveTo(Math.min(this.x, this.width - 1) - 1, this.y);
    else if (text === "\t") this.moveTo((this.x | 7) + 1, this.y);
    else if (text >= " " && text !== "\x7f") {
      if (this.x >= this.width) this.escape("E");
      this.lines[this.y][this.x++] = { text, pen: this.pen };
    }
  }

  /** @type {(x: number, y: number) => void} */
  moveTo(x, y) {
    this.x = Math.max(0, Math.min(x, this.width - 1));
    this.y = Math.max(0, Math.min(y, this.height - 1));
  }

  down() {
    if (this.y !== this.bottom) return this.moveTo(this.x, this.y + 1);
    if (this.top === 0 && !this.shelved && this.past.push(this.lines[0]) > 2 * MOST_PAST_LINES) this.past.splice(0, MOST_PAST_LINES);
    this.shift(this.top, 1);
  }

  /** Moves the lines from `first` to the region's end up, or down for a negative count. @type {(first: number, count: number) => void} */
  shift(first, count) {
    for (let left = Math.min(Math.abs(count), this.height); left > 0 && first <= this.bottom; left -= 1) {
      this.lines.splice(count > 0 ? first : this.bottom, 1);
      this.lines.splice(count > 0 ? this.bottom : first, 0, []);
    }
  }

  /** @type {(y: number, from: number, to: number) => void} */
  erase(y, from, to) {
    if (to >= this.width && !this.pen.ground) return void this.lines[y].splice(from);
    for (let x = from; x < Math.min(to, this.width); x += 1) this.lines[y][x] = { text: " ", pen: { ground: this.pen.ground } };
  }

  /** @param {string} name */
  escape(name) {
    if (name === "7") this.saved = [this.x, this.y];
    if (name === "8") this.moveTo(...this.saved);
    if (name === "E") this.x = 0;
    if (name === "D" || name === "E") this.down();
    if (name === "M") this.y === this.top ? this.shift(this.top, -1) : this.moveTo(this.x, this.y - 1);
    if (name === "c") this.write("\x1b[m\x1b[r\x1b[2J");
  }

  /** @type {(parameters: string, letter: string) => void} */
  control(parameters, letter) {
    const numbers = parameters.replace(/^[<-?]/, "").split(/[;:]/).map((text) => Math.min(Number(text) || 0, 9999));
    if (parameters.startsWith("?") && "hl".includes(letter)) numbers.forEach((mode) => this.setMode(mode, letter === "h"));
    if (/^[<-?]/.test(parameters)) return;
    const { x, y, width, height } = this;
    const [sort, count, second] = [numbers[0], numbers[0] || 1, numbers[1] || 1];
    const eraseInLine = () => this.erase(y, sort === 0 ? x : 0, sort === 1 ? x + 1 : width);
    const moves = {
      A: [x, y - count], B: [x, y + count], C: [x + count, y], D: [x - count, y], E: [0, y + count], F: [0, y - count],
      G: [count - 1, y], d: [x, count - 1], H: [second - 1, count - 1], f: [second - 1, count - 1], u: this.saved,
    };
    if (moves[letter]) this.moveTo(...moves[letter]);
    ({
      J: () => this.lines.forEach((_, row) => (row === y ? eraseInLine() : (sort > 1 || row > y === (sort === 0)) && this.erase(row, 0, width))),
      K: eraseInLine,
      X: () => this.erase(y, x, x + count),
      P: () => this.lines[y].splice(x, count),
      "@": () => (this.lines[y] = this.lines[y].toSpliced(x, 0, ...Array(Math.min(count, width))).slice(0, width)),
      L: () => this.shift(y, -count),
      M: () => this.shift(y, count),
      S: () => this.shift(this.top, count),
      T: () => this.shift(this.top, -count),
      m: () => this.setPen(numbers),
      n: () => sort === 6 && this.reply(`\x1b[${y + 1};${x + 1}R`),
      r: () => {
        this.bottom = Math.min(numbers[1] || height, height) - 1;
        this.top = Math.min(count - 1, this.bottom);
        this.moveTo(0, 0);
      },
      s: () => this.escape("7"),
    })[letter]?.();
  }

  /** @type {(mode: number, isOn: boolean) => void} */
  setMode(mode, isOn) {
    if (mode === 1) this.usesApplicationKeys = isOn;
    if (mode === 25) this.showsCursor = isOn;
    if (![47, 1047, 1049].includes(mode) || isOn === Boolean(this.shelved)) return;
    [this.lines, this.shelved] = isOn ? [[], this.lines] : [this.shelved, null];
    this.escape(isOn ? "7" : "8");
    this.resize(this.width, this.height);
  }

  /** @param {number[]} codes */
  setPen(codes) {
    while (codes.length) {
      const code = codes.shift();
      const extended = () => (codes.shift() === 5 ? colourOf(codes.shift()) : `rgb(${codes.splice(0, 3)})`);
      const colour = () => (code % 10 === 8 ? extended() : code % 10 === 9 ? undefined : COLOURS[(code % 10) + (code >= 90 ? 8 : 0)]);
      const flag = { 1: "isBold", 22: "isBold", 4: "isUnderlined", 24: "isUnderlined", 7: "isInverse", 27: "isInverse" }[code];
      const part = { 3: "colour", 9: "colour", 4: "ground", 10: "ground" }[Math.floor(code / 10)];
      if (code === 0) this.pen = {};
      else if (flag) this.pen = { ...this.pen, [flag]: code < 20 };
      else if (part) this.pen = { ...this.pen, [part]: colour() };
    }
  }
}

/** @type {(cells: Cell[], cursor: number) => HTMLElement} */
function drawLine(cells, cursor) {
  const line = document.createElement("div");
  let last;
  for (let x = 0; x < Math.max(cells.length, cursor + 1); x += 1) {
    const { text, pen } = cells[x] ?? { text: " ", pen: {} };
    const look = JSON.stringify([pen, x === cursor]);
    if (look !== last) {
      const [colour, ground] = pen.isInverse ? [pen.ground ?? COLOURS[0], pen.colour ?? COLOURS[7]] : [pen.colour, pen.ground];
      const span = line.appendChild(document.createElement("span"));
      span.className = x === cursor ? "cursor" : "";
      Object.assign(span.style, {
        color: colour ?? "", background: ground ?? "", fontWeight: pen.isBold ? "bold" : "", textDecoration: pen.isUnderlined ? "underline" : "",
      });
    }
    last = look;
    line.lastChild.textContent += text;
  }
  return line;
}

/**
 * What a key sends, unless it is text or belongs to the browser.
 * @param {KeyboardEvent} event
 * @param {Grid} grid
 * @returns {string | undefined}
 */
function sequenceOf({ key, ctrlKey, altKey, metaKey, shiftKey }, grid) {
  if (metaKey || (shiftKey && (ctrlKey || key === "Tab" || key === "Insert")) || (ctrlKey && (altKey || key === "v"))) return undefined;
  if (ctrlKey && /^[a-z[\]\\ ]$/.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  if (altKey && /^[a-z.]$/.test(key)) return `\x1b${key}`;
  return CURSOR_KEYS[key] ? `\x1b${grid.usesApplicationKeys ? "O" : "["}${CURSOR_KEYS[key]}` : KEYS[key];
}

/** @param {HTMLElement} box */
function openTerminal(box) {
  const [rows, input, state, reconnect] = [box.firstChild, box.lastChild, byId("state"), byId("reconnect")];
  /** @type {WebSocket} */ let socket;
  let [shown, isDrawDue] = [[], false];
  // Each message starts with its channel: 0 is input, 1 output, 3 the outcome and 4 the size.
  const send = (channel, text) => socket?.readyState === WebSocket.OPEN && socket.send(new TextEncoder().encode(String.fromCharCode(channel) + text));
  const grid = new Grid((text) => send(0, text));
  const draw = () => {
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 30;
    shown.forEach((line) => line.remove());
    shown = grid.lines.map((cells, y) => drawLine(cells, grid.showsCursor && y === grid.y ? Math.min(grid.x, grid.width - 1) : -1));
    rows.append(...grid.past.splice(0).slice(-MOST_PAST_LINES).map((cells) => drawLine(cells, -1)), ...shown);
    while (rows.childElementCount > MOST_PAST_LINES + shown.length) rows.firstChild.remove();
    if (isAtEnd) box.scrollTop = box.scrollHeight;
    isDrawDue = false;
  };
  const fit = () => {
    const sample = rows.appendChild(drawLine([], 9));
    const [width, height] = [sample.lastChild.getBoundingClientRect().width, sample.getBoundingClientRect().height];
    sample.remove();
    grid.resize(Math.max(20, Math.floor(rows.clientWidth / width)), Math.max(5, Math.floor((box.clientHeight - 22) / height)));
    send(4, JSON.stringify({ Width: grid.width, Height: grid.height }));
    draw();
  };
  const connect = () => {
    const decoder = new TextDecoder();
    let outcome = "The connection is lost";
    [state.textContent, reconnect.hidden] = ["Connecting…", true];
    socket = new WebSocket(`wss://${location.host}${location.pathname}${box.dataset.terminal}`, "v4.channel.k8s.io");
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      state.textContent = "Connected";
      fit();
      input.focus();
    };
    socket.onmessage = ({ data }) => {
      const [channel, bytes] = [new Uint8Array(data)[0], data.slice(1)];
      if (channel === 3 && bytes.byteLength) outcome = JSON.parse(new TextDecoder().decode(bytes)).message ?? "The shell has ended";
      if (channel !== 1) return;
      grid.write(decoder.decode(bytes, { stream: true }));
      if (!isDrawDue) requestAnimationFrame(draw);
      isDrawDue = true;
    };
    socket.onclose = async () => {
      [state.textContent, reconnect.hidden] = [outcome, false];
      grid.write("\x1b[?1049l\x1b[m\r\n");
      const check = await fetch(location.href, { method: "HEAD", headers: { "x-console": "form" } }).catch(() => null);
      if (check?.status === 401) logInAgain();
    };
  };
  input.onkeydown = (event) => {
    const sequence = event.isComposing ? undefined : sequenceOf(event, grid);
    if (sequence === undefined) return;
    event.preventDefault();
    send(0, sequence);
  };
  const type = (/** @type {InputEvent} */ event) => {
    if (event.isComposing) return;
    send(0, input.value.replaceAll("\n", "\r"));
    input.value = "";
    box.scrollTop = box.scrollHeight;
  };
  input.addEventListener("input", type);
  input.addEventListener("compositionend", type);
  box.onclick = () => getSelection().isCollapsed && input.focus({ preventScroll: true });
  reconnect.onclick = connect;
  new ResizeObserver(fit).observe(box);
  fit();
  connect();
}

document.querySelectorAll("[data-terminal]").forEach(openTerminal);
