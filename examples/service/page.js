// Shows a thread. All text reaches the page as `textContent`, so none of it can become markup.

import { address, showList } from "./list.js";
import { newId } from "./server.js";
import { Thread, textOf } from "./thread.js";

/** How often the list is read again, for what other tabs and replicas have done. */
const LIST_PAUSE_MS = 4000;

/** @type {(id: string) => HTMLInputElement} */
const part = (id) => document.getElementById(id);

/** @type {Thread} */
let thread;
/** @type {Map<string, HTMLElement>} What is in the log. A line that stays keeps its selection and focus. */
let lines = new Map();
/** Enough of the thread to tell when the list and the totals may have changed. */
let listed = "";

/** Opens the conversation that the address names, so that a link, a reload and the back button work. */
function open() {
  const named = () => new URLSearchParams(location.hash.slice(1)).get("chat");
  if (!named()) history.replaceState(null, "", address(unsentChat()));
  thread?.close();
  thread = new Thread(part("token").value.trim(), named(), show);
  part("menu").ariaExpanded = "false";
  show();
  part("scroll").scrollTop = part("scroll").scrollHeight;
}

/** A conversation is in no list before its first message, so "New" leads back to one that has a draft.
 * @returns {string} */
function unsentChat() {
  const unsent = localStorage.getItem("unsent");
  return unsent && localStorage.getItem(`chat ${unsent}`) ? unsent : newId();
}

function show() {
  const { isRunning, isPosting, turn, draft } = thread;
  const scroll = part("scroll");
  const isAtEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 24;
  const focused = document.activeElement;
  showLog();
  const error = thread.failure || thread.trouble;
  const status = error || thread.notice;
  if (part("status").textContent !== status) part("status").textContent = status;
  part("status").classList.toggle("error", Boolean(error));
  const ending = turn?.metadata?.ending?.kind;
  part("retry").hidden = isRunning || !ending || ["cut", "declined"].includes(ending);
  part("earlier").hidden = thread.before === undefined;
  part("cancel").hidden = !isRunning || !turn;
  part("send").textContent = isRunning ? "Steer" : "Send";
  part("send").ariaBusy = String(isPosting);
  if (part("message").value !== draft.text) part("message").value = draft.text;
  if (turn && localStorage.getItem("unsent") === thread.id) localStorage.removeItem("unsent");
  if (focused.hidden || !focused.isConnected) part("message").focus({ preventScroll: true });
  if (isAtEnd) scroll.scrollTop = scroll.scrollHeight;

  const state = JSON.stringify([thread.token, thread.id, isRunning, thread.messages.length, thread.trouble]);
  if (state !== listed) showList({ token: thread.token, current: thread.id });
  listed = state;
}

function showLog() {
  const shown = new Map();
  /** @type {(key: string, className: string, text: string) => HTMLElement} */
  const line = (key, className, text) => {
    const node = Object.assign(lines.get(key) ?? document.createElement("p"), { className });
    if (node.textContent !== text) node.textContent = text;
    return shown.set(key, node).get(key);
  };
  /** @type {(id: string, words: string) => void} */
  const ask = (id, words) => shown.set(`ask ${id}`, lines.get(`ask ${id}`) ?? card(id, words));

  for (const [at, message] of thread.messages.entries()) {
    if (message.role === "user") line(message.id, "user", textOf(message));
    else message.parts.forEach((it, index) => showPart(`${message.id} ${index}`, it, line, ask));
    // A turn's ending is on its user's message, and is shown after the reply, if there is one.
    const turn = message.role === "user" ? message : thread.messages[at - 1];
    const ending = turn?.metadata?.ending;
    if (ending && thread.messages[at + 1]?.role !== "assistant" && !(thread.isRunning && turn === thread.turn)) {
      line(`${turn.id} ending`, ending.kind === "stopped" ? "ending" : "ending error", ending.message);
    }
  }
  thread.requests.forEach(({ toolName, input }, id) => ask(id, `${toolName} ${JSON.stringify(input)}`));
  for (const [index, { text }] of thread.steers.entries()) {
    const note = Object.assign(document.createElement("small"), { textContent: "Not delivered yet" });
    line(`steer ${index}`, "steering", text).append(note);
  }
  lines.forEach((node, key) => shown.has(key) || node.remove());
  const log = part("log");
  [...shown.values()].forEach((node, at) => log.children[at] === node || log.insertBefore(node, log.children[at]));
  lines = shown;
}

/** @param {string} key @param {import("./thread.js").Part} it @param {Function} line @param {Function} ask */
function showPart(key, it, line, ask) {
  if (it.type === "steering-message") return line(key, "user", textOf(it));
  if (it.text) return line(key, it.type === "text" ? "assistant" : "reasoning", it.text);
  if (!it.type.startsWith("tool-")) return;
  const words = `${it.type.slice(5)} ${JSON.stringify(it.input) ?? "\u2026"}`;
  if (it.state === "approval-requested") return ask(it.approval.id, words);
  line(key, "tool", words);
  const result = (className, text) => line(`${key} result`, className, `\u2192 ${text}`);
  const child = it.preliminary && it.output.progress.child;
  if (child) result("tool", `at step ${child.requests}\u2026`);
  else if (it.state === "output-available") result("tool", typeof it.output === "string" ? it.output : JSON.stringify(it.output));
  else if (it.state === "output-error") result("tool error", it.errorText);
  else if (it.state === "output-denied") result("tool error", "denied");
}

/** @param {string} id @param {string} words @returns {HTMLElement} */
function card(id, words) {
  const node = part("approval").content.firstElementChild.cloneNode(true);
  node.querySelector("code").textContent = words;
  for (const button of node.querySelectorAll("button")) {
    button.onclick = () => thread.answer(id, button.value === "yes");
  }
  return node;
}

const form = document.querySelector("form");
form.onsubmit = (event) => {
  event.preventDefault();
  part("scroll").scrollTop = part("scroll").scrollHeight;
  thread.send();
};
part("message").oninput = () => {
  thread.type(part("message").value);
  if (!thread.turn) localStorage.setItem("unsent", thread.id);
};
part("message").onkeydown = (event) => {
  // Enter also picks a word in an input method, and a touch keyboard has no other way to break a line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  form.requestSubmit();
};
part("cancel").onclick = () => thread.stop();
part("retry").onclick = () => thread.retry();
part("earlier").onclick = () => thread.loadEarlier();
part("menu").onclick = () => (part("menu").ariaExpanded = String(part("menu").ariaExpanded !== "true"));
part("new").onclick = () => {
  history.pushState(null, "", address(unsentChat()));
  open();
  part("message").focus();
};
part("token").onchange = () => {
  localStorage.setItem("token", part("token").value);
  // The first message of a conversation stays in the box, so that a wrong token does not cost it.
  if (thread.turn) history.replaceState(null, "", address(unsentChat()));
  open();
};

part("token").value = localStorage.getItem("token") ?? "demo-alice";
addEventListener("hashchange", open);
addEventListener("focus", () => thread.wake());
document.addEventListener("visibilitychange", () => document.hidden || thread.wake());
setInterval(() => document.hidden || showList(), LIST_PAUSE_MS);
open();
