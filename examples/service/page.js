// Shows a thread. All text reaches the page as `textContent`, so none of it can become markup.

import { Thread, newId, request } from "./thread.js";

/** @type {(id: string) => HTMLInputElement} */
const part = (id) => document.getElementById(id);
/** @type {(tag: string, properties: object) => HTMLElement} */
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** @type {Thread} */
let thread;
/** @type {Map<string, HTMLElement>} What is in the log. A line that stays keeps its selection and focus. */
let lines = new Map();
/** Enough of the thread to tell when the list and the counts may have changed. */
let listed = "";

/** Opens the conversation that the address names, so that a reload and the back button work. */
function open() {
  if (!new URLSearchParams(location.hash.slice(1)).get("chat")) history.replaceState(null, "", address(newId()));
  thread?.close();
  thread = new Thread(part("token").value.trim(), new URLSearchParams(location.hash.slice(1)).get("chat"), show);
  part("menu").ariaExpanded = "false";
  part("message").value = "";
  show();
}

/** @param {string} chat @returns {string} */
function address(chat) {
  return `#${new URLSearchParams({ chat })}`;
}

function show() {
  const scroll = part("scroll");
  const isAtEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 24;
  const focused = document.activeElement;
  showLog();
  const { text, isError, code } = thread.status;
  if (part("status").textContent !== text) part("status").textContent = text;
  part("status").classList.toggle("error", Boolean(isError));
  part("retry").hidden = thread.isRunning || !code || ["refused", "cut", "declined"].includes(code);
  part("send").textContent = thread.isRunning ? "Steer" : "Send";
  part("cancel").hidden = !thread.isRunning;
  if (focused.hidden || !focused.isConnected) part("message").focus();
  if (isAtEnd) scroll.scrollTop = scroll.scrollHeight;

  const state = JSON.stringify([thread.token, thread.id, thread.isRunning, thread.messages.length, isError]);
  // If this fails the thread's own request does too, and says why.
  if (state !== listed) showTenant((listed = state)).catch(() => {});
}

function showLog() {
  const shown = new Map();
  /** @type {(key: string, className: string, text: string) => HTMLElement} */
  const line = (key, className, text) => {
    const node = Object.assign(lines.get(key) ?? element("p"), { className });
    if (node.textContent !== text) node.textContent = text;
    return shown.set(key, node).get(key);
  };
  for (const { id, role, content = "", toolCalls = [], error } of thread.messages) {
    const text = Array.isArray(content) ? content.map((it) => it.text ?? `[${it.type}]`).join(" ") : content;
    if (text) line(id, error ? "tool error" : role, role === "tool" ? `\u2192 ${text}` : text);
    for (const call of toolCalls) {
      const approval = thread.approvals.find((it) => it.toolCallId === call.id);
      const words = `${call.function.name} ${call.function.arguments}`;
      if (approval) shown.set(approval.id, lines.get(approval.id) ?? card(approval, words));
      else line(call.id, "tool", words);
    }
  }
  const note = thread.isRunning ? "Not delivered yet" : "Not delivered";
  for (const [index, { text }] of thread.undelivered().entries()) {
    line(`steer ${index}`, "steering", text).append(element("small", { textContent: note }));
  }
  lines.forEach((node, key) => shown.has(key) || node.remove());
  const log = part("log");
  [...shown.values()].forEach((node, at) => log.children[at] === node || log.insertBefore(node, log.children[at]));
  lines = shown;
}

/** @param {import("./thread.js").Interrupt} approval @param {string} words @returns {HTMLElement} */
function card(approval, words) {
  const node = part("approval").content.firstElementChild.cloneNode(true);
  node.querySelector("code").textContent = words;
  for (const button of node.querySelectorAll("button")) {
    button.onclick = () => thread.answer(approval, button.value === "yes");
  }
  return node;
}

/** @param {string} state */
async function showTenant(state) {
  const get = async (path) => (await request(thread.token, path)).json();
  const [{ name, metrics }, chats] = await Promise.all([get("tenant"), get("chats")]);
  if (state !== listed) return;
  const tokens = metrics.input_tokens + metrics.output_tokens;
  part("tenant").textContent = `${name} \u00b7 ${metrics.llm_calls} requests \u00b7 ${tokens} tokens`;
  const focused = document.activeElement.hash;
  const links = chats.map(({ id, title, waits }) => {
    const ariaCurrent = id === thread.id ? "page" : null;
    const link = element("a", { href: address(id), textContent: title || "Untitled", ariaCurrent });
    if (waits) link.append(element("small", { textContent: "Waits for approval" }));
    return link;
  });
  part("chats").replaceChildren(...links);
  links.find((link) => link.hash === focused)?.focus();
}

document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  const [box, own] = [part("message"), thread];
  const text = box.value;
  if (!text.trim()) return;
  box.value = "";
  part("scroll").scrollTop = part("scroll").scrollHeight;
  if (!(await own.send(text)) && own === thread) box.value = `${text} ${box.value}`.trim();
};
part("cancel").onclick = () => thread.cancel();
part("retry").onclick = () => thread.retry();
part("menu").onclick = () => (part("menu").ariaExpanded = String(part("menu").ariaExpanded !== "true"));
part("new").onclick = () => {
  location.hash = address(newId());
  part("message").focus();
};
part("token").onchange = () => {
  sessionStorage.setItem("token", part("token").value);
  part("tenant").replaceChildren();
  part("chats").replaceChildren();
  history.replaceState(null, "", address(newId()));
  open();
};

part("token").value = sessionStorage.getItem("token") ?? "demo-alice";
addEventListener("hashchange", open);
open();
