// The list of a tenant's conversations, and its totals.

import { request } from "./server.js";

/** @typedef {{id: string, title: string, runs: boolean, waits: boolean, cursor: string}} Chat */

/** The server's, so a shorter page is the last. */
const CHATS_IN_A_PAGE = 50;

const [list, older, totals] = ["chats", "older", "tenant"].map((id) => document.getElementById(id));

/** Whose list it is, which conversation is open, and how many pages are shown. */
let shown = { token: "", current: "", pages: 1 };

/** @param {string} chat @returns {string} */
export function address(chat) {
  return `#${new URLSearchParams({ chat })}`;
}

/** If this fails the thread's own requests do too, and say why.
 * @param {{token?: string, current?: string, pages?: number}} [change] */
export async function showList(change = {}) {
  if (change.token !== undefined && change.token !== shown.token) {
    [shown.pages, older.hidden] = [1, true];
    [list, totals].forEach((node) => node.replaceChildren());
  }
  const own = (shown = { ...shown, ...change });
  const get = async (path) => (await request(own.token, path)).json();
  try {
    const [{ name, metrics, cap }, chats] = await Promise.all([get("tenant"), get("chats")]);
    for (let pages = 1; pages < own.pages && chats.length === pages * CHATS_IN_A_PAGE; pages++) {
      chats.push(...(await get(`older-chats/${encodeURIComponent(chats.at(-1).cursor)}`)));
    }
    if (own !== shown) return;
    const tokens = `${metrics.input_tokens + metrics.output_tokens}${cap === null ? "" : ` of ${cap}`}`;
    totals.textContent = `${name} \u00b7 ${metrics.llm_calls} requests \u00b7 ${tokens} tokens`;
    older.hidden = chats.length < own.pages * CHATS_IN_A_PAGE;
    showLinks(chats);
  } catch {}
}

/** A link that stays is the same element, so that a click or the focus on it is not lost. @param {Chat[]} chats */
function showLinks(chats) {
  const focused = list.contains(document.activeElement) ? document.activeElement : undefined;
  const known = new Map(Array.from(list.children, (link) => [link.hash, link]));
  const links = chats.map(({ id, title, runs, waits }) => {
    const link = known.get(address(id)) ?? Object.assign(document.createElement("a"), { href: address(id) });
    link.ariaCurrent = id === shown.current ? "page" : null;
    const mark = Object.assign(document.createElement("small"), { className: runs ? "runs" : "" });
    mark.textContent = runs ? "Answering\u2026" : waits ? "Waits for approval" : "";
    if (link.textContent !== (title || "Untitled") + mark.textContent) link.replaceChildren(title || "Untitled", mark);
    return link;
  });
  if (links.length !== known.size || links.some((link, at) => list.children[at] !== link)) list.replaceChildren(...links);
  setTabStop(links.find((link) => link === focused) ?? links.find((link) => link.ariaCurrent) ?? links[0]);
  focused?.focus({ preventScroll: true });
}

/** The whole list is one stop for Tab, and the arrow keys move in it. @param {HTMLElement} [stop] */
function setTabStop(stop) {
  for (const link of list.children) link.tabIndex = link === stop ? 0 : -1;
}

list.onkeydown = (event) => {
  const { previousElementSibling: ArrowUp, nextElementSibling: ArrowDown } = event.target;
  const next = { ArrowUp, ArrowDown, Home: list.firstElementChild, End: list.lastElementChild }[event.key];
  if (!next) return;
  event.preventDefault();
  setTabStop(next);
  next.focus();
};
older.onclick = () => showList({ pages: shown.pages + 1 });
