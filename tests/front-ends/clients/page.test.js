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
  t.after(async () => {
    await Promise.all([context.close(), service.kill()]);
    assert.deepEqual(errors, []);
  });
  const page = await context.newPage();
  await page.goto(service.url);
  const restart = async () => (service = await serve(new URL(service.url).host));
  return { page, kill: () => service.kill(), restart };
}

const lines = (page) => page.locator("#log > *").allTextContents();
const see = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const idle = (page) => page.locator("#cancel").waitFor({ state: "hidden" });
const focus = (page) => page.evaluate(() => document.activeElement.id);
const picture = (page, name) => process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, name) });

async function say(page, text) {
  await page.fill("#message", text);
  await page.press("#message", "Enter");
}

async function ask(page, text, answer) {
  await say(page, text);
  await see(page, "#log .assistant", answer);
  await idle(page);
}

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
  await see(page, "#status", "could not answer");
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
  await ask(page, "What is 17 plus 25?", "42");
  await say(page, "Refund order 7");
  await see(page, "nav a", "Waits for approval");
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

test("each failure is a sentence, and what was typed is not lost", async (t) => {
  const { page, kill, restart } = await open(t);
  for (const [message, sentence] of [
    ["/fail", "The model could not answer. Try again."],
    ["/refuse", "The model declined. Ask in another way."],
    ["/cut", "The answer met the length limit. Ask for the rest."],
    ["/retry", "The model's first try failed. This is a later one."],
    ["My PRIVATE KEY", "That looks like a private key."],
  ]) {
    await say(page, message);
    await see(page, "#status", sentence);
    await idle(page);
  }
  assert.deepEqual((await lines(page)).slice(-2), ["/retry", "This reply is whole."]);
  await until(async () => (await page.inputValue("#message")) === "My PRIVATE KEY");

  await kill();
  await say(page, "1 + 2");
  await see(page, "#status", "The server cannot be reached");
  await restart();
  await until(async () => (await page.inputValue("#message")) === "1 + 2");
  assert.equal((await lines(page)).at(-1), "This reply is whole.");

  await page.fill("#token", "wr\u20acng");
  await page.press("#token", "Enter");
  await see(page, "#status", "This token is not known.");
});

test("an answer whose server was killed can be tried again", async (t) => {
  const { page, kill, restart } = await open(t);
  await say(page, "/wait");
  await see(page, "#log", "Waiting to be steered");
  await kill();
  await restart();
  await see(page, "#status", "The server stopped during this answer.");
  await page.click("#retry");
  await see(page, "#log", "Waiting to be steered");
  await ask(page, "1 + 2", "add says: 3");
  assert.deepEqual((await lines(page)).slice(0, 3), ["/wait", "Waiting to be steered or cancelled.", "1 + 2"]);
});

test("a second tab says that it waits, and undelivered steering is marked", async (t) => {
  const { page } = await open(t);
  await ask(page, "1 + 2", "add says: 3");
  const tab = await page.context().newPage();
  await tab.goto(page.url());
  await see(tab, "#log", "add says: 3");
  await say(page, "/wait");
  await see(page, "#log", "Waiting to be steered");
  await say(tab, "2 + 2");
  await see(tab, "#status", "Waiting for another answer");
  await ask(page, "/history", "You said");
  await see(tab, "#log", "add says: 4");
  // The other tab's turns arrive with the end of this one's run.
  await idle(tab);
  assert.deepEqual((await lines(tab)).slice(0, -4), await lines(page));

  await say(page, "/stall");
  await see(page, "#log", "Stalling");
  for (const text of ["first", "second"]) {
    await say(page, text);
    await see(page, ".steering", `${text}Not delivered yet`);
  }
  await page.click("#cancel");
  await see(page, "#status", "Stopped.");
  assert.deepEqual((await lines(page)).slice(-2), ["firstNot delivered", "secondNot delivered"]);
});

test("a stream that fails is rejoined, and can be cancelled by keyboard", async (t) => {
  const { page } = await open(t);
  await say(page, "/wait");
  await see(page, "#log", "Waiting to be steered");
  await page.route("**/stream", (route) => route.abort(), { times: 1 });
  await page.reload();
  await see(page, "#log", "Waiting to be steered");
  await page.press("#cancel", "Enter");
  await see(page, "#status", "Stopped.");
  assert.equal(await focus(page), "message");
});

test("on a phone the box stays in view, and streaming does not pull the reader down", async (t) => {
  const { page } = await open(t, { viewport: { width: 390, height: 660 } });
  await ask(page, `1 + 2 ${"and so on ".repeat(120)}`, "add says: 3");
  await say(page, "Refund order 7");
  await see(page, ".approval", "refund");
  await picture(page, "phone.png");
  await say(page, "/wait");
  await see(page, "#log", "Waiting to be steered");
  const position = () => page.locator("#scroll").evaluate((it) => [it.scrollTop, it.scrollHeight - it.clientHeight]);
  const [top, end] = await position();
  assert.ok(end > 100 && end - top < 2, "it follows the end");
  const box = await page.locator("#cancel").boundingBox();
  assert.ok(box.y + box.height <= 660 && box.x + box.width <= 390);

  await page.locator("#scroll").evaluate((it) => (it.scrollTop = 0));
  await page.request.post(new URL(`/chats/${page.url().split("=")[1]}/steer`, page.url()).href, {
    headers: { authorization: "Bearer demo-alice" },
    data: { message: "3 + 4" },
  });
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
  await idle(page);
  assert.ok((await lines(page)).includes("\u2192 42"), `${await lines(page)} ${await page.textContent("#status")}`);
});
