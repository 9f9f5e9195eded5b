// The page of the service example, in Chromium. With SCREENSHOTS set to a directory, it saves
// pictures there, of which desk.png is the manual's.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { after, test } from "node:test";

import { chromium } from "playwright-core";

import { PATIENCE, directory, start, until } from "./process.js";

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});
after(() => browser.close());

/** Starts a service of the test's own, and opens its page. */
async function open(t, { flags = [], env, viewport = { width: 1100, height: 620 } } = {}) {
  const database = join(directory, `${randomUUID()}.db`);
  const serve = (address) => start("service", ["--listen", address, "--db", database, ...flags], env);
  let service = await serve("127.0.0.1:0");
  const context = await browser.newContext({ viewport, deviceScaleFactor: process.env.SCREENSHOTS ? 1.5 : 1 });
  context.setDefaultTimeout(PATIENCE);
  const errors = [];
  context.on("weberror", (error) => errors.push(error.error()));
  const others = [];
  t.after(async () => {
    await Promise.all([context.close(), ...[service, ...others].map((it) => it.kill())]);
    assert.deepEqual(errors, []);
  });
  const page = await context.newPage();
  await page.goto(service.url);
  const restart = async () => (service = await serve(new URL(service.url).host));
  /** Opens the page's conversation in another tab, which may be on a replica of its own. */
  const openTab = async ({ onReplica = false } = {}) => {
    if (onReplica) others.push(await serve("127.0.0.1:0"));
    const tab = await context.newPage();
    await tab.goto(`${onReplica ? others.at(-1).url : service.url}/${new URL(page.url()).hash}`);
    return tab;
  };
  const payments = () => [service, ...others].flatMap((it) => it.output().match(/^paid the refund/gm) ?? []).length;
  return { page, kill: (signal) => service.kill(signal), restart, openTab, payments };
}

const lines = (page) => page.locator("#log > *").allTextContents();
const see = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const idle = (page) => page.locator("#cancel").waitFor({ state: "hidden" });
const focus = (page) => page.evaluate(() => document.activeElement.id);
const box = (page, text) => until(async () => (await page.inputValue("#message")) === text);
const picture = (page, name) => process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, name) });

async function say(page, text) {
  await page.locator("#send[aria-busy=false]").waitFor();
  await page.fill("#message", text);
  await page.press("#message", "Enter");
}

async function ask(page, text, answer) {
  await say(page, text);
  await see(page, "#log .assistant", answer);
  await idle(page);
}

/** Posts as another device would, and reads the whole response. */
async function post(page, path, data) {
  const response = await page.request.post(new URL(path, page.url()).href, { headers: { authorization: "Bearer demo-alice" }, data });
  assert.ok(response.ok(), await response.text());
}

const message = (text) => ({ id: randomUUID(), role: "user", parts: [{ type: "text", text }] });
const chatOf = (page) => page.url().split("=")[1];

async function startAnother(page) {
  await page.click("#new");
  await page.locator("#hint").waitFor();
}

test("conversations are listed, outlast a reload, and stay with their tenant", async (t) => {
  const { page } = await open(t);
  await ask(page, "<b>What</b> is 17 plus 25?", "add says: 42");
  const sum = ["<b>What</b> is 17 plus 25?", 'add {"a":17,"b":25}', "\u2192 42", "add says: 42"];
  assert.deepEqual(await lines(page), sum);
  await see(page, "#tenant", /alice . 2 requests . [1-9]\d* tokens/);
  await page.reload();
  await see(page, "#log", "add says");
  assert.deepEqual(await lines(page), sum);

  await startAnother(page);
  await say(page, "/fail");
  await see(page, "#log", "could not answer");
  await page.getByRole("link", { name: "<b>What</b>" }).click();
  await see(page, "#log", "add says");
  assert.deepEqual([await lines(page), await page.textContent("#status")], [sum, ""]);

  await page.fill("#token", "demo-bob");
  await page.press("#token", "Enter");
  await see(page, "#tenant", "bob \u00b7 0 requests");
  assert.deepEqual([await lines(page), await page.locator("nav a").count()], [[], 0]);
});

test("an approval card outlives a restart of the server", async (t) => {
  const { page, kill, restart } = await open(t);
  await ask(page, "What is 1.5 plus 2.25?", "3.75");
  await startAnother(page);
  await say(page, "/stall");
  await see(page, "#log", "Stalling");
  await startAnother(page);
  await ask(page, "What is 17 plus 25?", "42");
  await ask(page, "Research owls", "I have read 4 pages.");
  await say(page, "Refund order 7");
  await see(page, "nav a", "Waits for approval");
  await see(page, "nav a", "/stallAnswering");
  await see(page, ".approval", "refund");
  await picture(page, "desk.png");
  await kill();
  await restart();
  await page.reload();
  await see(page, ".approval", 'refund {"order":7}');
  await page.getByRole("button", { name: "Approve" }).press("Enter");
  await see(page, "#log .assistant", "refund says: order 7 is refunded");
  assert.equal(await focus(page), "message");
  await idle(page);
  await say(page, "Refund order 8");
  await page.getByRole("button", { name: "Deny" }).click();
  await see(page, "#log .assistant", "denied");
});

test("each turn keeps its text and its ending, also after a reload", async (t) => {
  const { page } = await open(t);
  const turns = [
    ["/fail", "The model could not answer. Try again."],
    ["/refuse", "The model declined. Ask in another way."],
    ["/cut", "This reply met the token lim", "The answer met the length limit. Ask for the rest."],
    ["/retry", "This reply is whole."],
    ["/stall", "Stalling until cancelled.", "Stopped."],
  ];
  for (const [message, ...answer] of turns) {
    await say(page, message);
    await see(page, "#log", answer[0]);
    if (message === "/stall") await page.click("#cancel");
    await idle(page);
  }
  assert.deepEqual(await lines(page), turns.flat());
  await page.reload();
  await see(page, "#log", "Stopped.");
  assert.deepEqual(await lines(page), turns.flat());
});

test("what was typed outlasts a refusal, a server that is down, another conversation and a reload", async (t) => {
  const { page, kill, restart } = await open(t);
  await page.locator("#message").pressSequentially("My PRIVATE KEY");
  await page.press("#message", "Shift+Enter");
  await page.locator("#message").pressSequentially("is here\n");
  await see(page, "#status", "That looks like a private key.");
  await box(page, "My PRIVATE KEY\nis here");
  await page.goto(new URL("/", page.url()).href);
  await box(page, "My PRIVATE KEY\nis here");

  await kill();
  await say(page, "1 +\n2");
  await page.locator("#send[aria-busy=false]").waitFor();
  await see(page, "#status", "The server cannot be reached");
  await restart();
  await page.reload();
  await box(page, "1 +\n2");
  await page.click("#send");
  await see(page, "#log", "add says: 3");
  assert.equal((await lines(page))[0], "1 +\n2");

  await page.fill("#message", "A draft");
  await startAnother(page);
  await box(page, "");
  await page.goBack();
  await box(page, "A draft");

  await page.fill("#token", "wr\u20acng");
  await page.press("#token", "Enter");
  await see(page, "#status", "This token is not known.");
});

test("a double click sends once and stops nothing, and a lost response adds nothing", async (t) => {
  const { page } = await open(t);
  await page.fill("#message", "/wait");
  const { x, y } = await page.locator("#send").boundingBox();
  await page.mouse.dblclick(x + 10, y + 10);
  await see(page, "#log", "Waiting to be steered");
  // A slow second click comes when Stop is shown.
  await page.mouse.click(x + 10, y + 10);
  await page.route("**/steer", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await ask(page, "/history", "You said");
  await box(page, "");
  assert.deepEqual(await lines(page), ["/wait", "Waiting to be steered or cancelled.", "/history", "You said: /wait | /history"]);
});

test("steering that a stopped answer never took goes back into the box", async (t) => {
  const { page } = await open(t);
  await say(page, "/stall");
  await see(page, "#log", "Stalling");
  for (const text of ["first", "second"]) {
    await say(page, text);
    await see(page, ".steering", `${text}Not delivered yet`);
  }
  await page.reload();
  await page.click("#cancel");
  await box(page, "first\nsecond");
  assert.deepEqual(await lines(page), ["/stall", "Stalling until cancelled.", "Stopped."]);
});

test("an answer goes on by itself after a deploy and after a crash", async (t) => {
  const { page, kill, restart } = await open(t, { flags: ["--grace", "0"] });
  await say(page, "Research owls");
  for (const [step, signal] of [[/at step [23]/, "SIGTERM"], [/at step [45]|says/, "SIGKILL"]]) {
    await see(page, "#log", step);
    await kill(signal);
    await restart();
  }
  await see(page, "#log .assistant", "research says: I have read 4 pages.");
  await idle(page);
  assert.deepEqual([(await lines(page)).length, await page.textContent("#status")], [4, ""]);
});

test("Try again pays no refund twice, also in a tab that is behind", async (t) => {
  const { page, openTab, payments } = await open(t);
  await say(page, "Refund order 7");
  await see(page, ".approval", "refund");
  // The model takes this up once the refund is paid, so the turn can be stopped after its tool.
  await post(page, `/chats/${chatOf(page)}/steer`, { message: "/stall" });
  await page.getByRole("button", { name: "Approve" }).dblclick();
  await see(page, "#log", "Stalling");
  await page.click("#cancel");
  const behind = await openTab({ onReplica: true });
  await behind.locator("#retry").waitFor();
  await behind.route("**/stream", (route) => route.abort());

  await page.click("#retry");
  await page.locator("#cancel").waitFor();
  await see(page, "#log", "Stalling");
  await page.click("#cancel");
  await idle(page);
  await ask(page, "1 + 2", "add says: 3");
  const all = await lines(page);
  await behind.click("#retry");
  await see(behind, "#status", "changed elsewhere");
  await behind.unrouteAll();
  await see(behind, "#log", "add says: 3");
  assert.deepEqual([await lines(behind), all.slice(0, 3), payments()], [all, ["Refund order 7", 'refund {"order":7}', "\u2192 order 7 is refunded"], 1]);
});

test("two tabs on two replicas watch, steer, stop and approve each other's answers", async (t) => {
  const { page, openTab, payments } = await open(t);
  const tab = await openTab({ onReplica: true });
  await say(page, "/wait");
  await see(tab, "#log", "Waiting to be steered");
  await ask(tab, "1 + 2", "add says: 3");
  await idle(page);
  await say(page, "/stall");
  await see(tab, "#log", "Stalling");
  await picture(tab, "second-tab.png");
  await tab.click("#cancel");
  await see(page, "#log", "Stopped.");
  await say(page, "Refund order 7");
  await see(page, ".approval", "refund");
  await tab.getByRole("button", { name: "Approve" }).click();
  for (const it of [page, tab]) {
    await see(it, "#log", "refund says: order 7 is refunded");
    await idle(it);
  }
  assert.deepEqual([await lines(page), await page.locator(".approval").count(), payments()], [await lines(tab), 0, 1]);
});

test("a link opens in a new tab, and Stop works with seven tabs that all run", async (t) => {
  const { page, openTab } = await open(t);
  await page.fill("#token", "demo-bob");
  await page.press("#token", "Enter");
  await say(page, "/stall");
  await see(page, "#log", "Stalling");
  const tabs = [page];
  while (tabs.length < 7) {
    tabs.push(await openTab());
    await see(tabs.at(-1), "#log", "Stalling");
  }
  await page.click("#cancel");
  for (const tab of tabs) await see(tab, "#log", "Stopped.");
});

test("old conversations and turns are in reach, and the list is one stop for Tab", async (t) => {
  const { page } = await open(t, { flags: ["--no-stream"] });
  for (let turn = 1; turn <= 21; turn++) await post(page, "/ai-sdk", { id: "oldest", message: message(`/refuse ${turn}`) });
  for (let chat = 1; chat <= 50; chat++) await post(page, "/ai-sdk", { id: `c${chat}`, message: message(`/cut ${chat}`) });
  await page.reload();
  await see(page, "nav a", "/cut 50");
  await page.focus("#new");
  for (const key of ["Tab", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await see(page, "#log", "/cut 49");
  await page.keyboard.press("Tab");
  assert.equal(await focus(page), "older");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "/refuse 1" }).click();
  await see(page, "#log", "/refuse 21");
  assert.equal((await lines(page))[0], "/refuse 2");
  await page.click("#earlier");
  await page.locator("#earlier").waitFor({ state: "hidden" });
  await ask(page, "1 + 2", "add says: 3");
  assert.deepEqual([(await lines(page))[0], (await lines(page)).length], ["/refuse 1", 2 * 21 + 4]);
});

test("a stream that fails is rejoined, and can be cancelled by keyboard", async (t) => {
  const { page } = await open(t);
  await say(page, "/wait");
  await see(page, "#log", "Waiting to be steered");
  await page.route("**/stream", (route) => route.abort(), { times: 1 });
  await page.reload();
  await see(page, "#log", "Waiting to be steered");
  await page.press("#cancel", "Enter");
  await see(page, "#log", "Stopped.");
  assert.equal(await focus(page), "message");
});

test("on a phone the box stays in view, and streaming does not pull the reader down", async (t) => {
  const { page } = await open(t, { viewport: { width: 390, height: 660 } });
  await ask(page, `1 + 2 ${"and so on ".repeat(120)}`, "add says: 3");
  await say(page, "Refund order 7");
  await see(page, ".approval", "refund");
  // The request is shown before its run has ended, and until then a message would steer that run.
  await idle(page);
  await picture(page, "phone.png");
  await say(page, "/wait");
  await see(page, "#log", "Waiting to be steered");
  const position = () => page.locator("#scroll").evaluate((it) => [it.scrollTop, it.scrollHeight - it.clientHeight]);
  const [top, end] = await position();
  assert.ok(end > 100 && end - top < 2, "it follows the end");
  const send = await page.locator("#send").boundingBox();
  assert.ok(send.y + send.height <= 660 && send.x + send.width <= 390);

  await page.locator("#scroll").evaluate((it) => (it.scrollTop = 0));
  await post(page, `/chats/${chatOf(page)}/steer`, { message: "3 + 4" });
  await see(page, "#log", "add says: 7");
  await idle(page);
  assert.equal((await position())[0], 0);
  await page.click("#menu");
  await see(page, "nav a", "1 + 2");
  await picture(page, "phone-menu.png");
});

test("a real model adds two numbers", { skip: !process.env.MODEL_SERVER }, async (t) => {
  const flags = ["--provider", "openai-chat", "--base-url", `${process.env.MODEL_SERVER}/v1`, "--model", "smollm2-135m"];
  const { page } = await open(t, { flags, env: { TENANTS: "alice:token-of-alice-0123" } });
  await page.fill("#token", "token-of-alice-0123");
  await page.press("#token", "Enter");
  await see(page, "#tenant", "alice");
  await say(page, "What is 17 plus 25?");
  await box(page, "");
  await idle(page);
  assert.ok((await lines(page)).includes("\u2192 42"), `${await lines(page)} ${await page.textContent("#status")}`);
});
