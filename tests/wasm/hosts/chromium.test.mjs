import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { extname } from "node:path";
import { after, test } from "node:test";

import { checkHost } from "./checks.mjs";
import { listen, startMock } from "./mock.mjs";

const { chromium } = createRequire(import.meta.url)("playwright-core");
const types = { ".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm" };

// The page has another origin than the mock, as it has another than a provider.
const site = await listen(async ({ url }, response) => {
  const { pathname } = new URL(url, "http://site");
  const file = pathname === "/scenarios.mjs" ? "scenarios.mjs" : `../../../examples/wasm${pathname}`;
  const body = await readFile(new URL(file, import.meta.url)).catch(() => undefined);
  response.writeHead(body ? 200 : 404, { "content-type": types[extname(file)] ?? "text/plain" }).end(body);
});
const mock = await startMock();
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--no-proxy-server"],
});
after(() => browser.close());

/** Runs `use` on the example's page, which must throw nothing meanwhile. */
async function onPage(use) {
  const page = await browser.newPage();
  const thrown = new Promise((_, reject) => page.on("pageerror", reject));
  page.setDefaultTimeout(120_000);
  await page.goto(`${site}/index.html`);
  const result = await Promise.race([thrown, page.locator("#ask:enabled").waitFor().then(() => use(page))]);
  await page.close();
  return result;
}

checkHost((...call) => onPage((page) => page.evaluate(async ([scenario, ...rest]) => {
  const [{ Assistant }, { scenarios }] = await Promise.all([import("/pkg/assistant.js"), import("/scenarios.mjs")]);
  return scenarios[scenario](Assistant, ...rest);
}, call)), mock);

test("a suspended call resumes after the page is reloaded", () => onPage(async (page) => {
  await page.fill("#server", mock.origin);
  await page.fill("#message", "weather Bergen");
  await page.click("#ask");
  await page.locator("#request").waitFor();

  await page.reload();
  await page.locator("#request").waitFor();
  assert.equal(await page.textContent("#tool"), 'get_weather({"city":"Bergen"})');
  await page.click("#approve");
  await page.locator("#ask:enabled").waitFor();
  assert.equal(await page.textContent("#error"), "");
  assert.equal(await page.textContent("#answer"), "For you: It is 4 degrees and raining in Bergen.");
  // The reply from before the reload was not asked for again.
  assert.equal(mock.count("weather Bergen"), 2);
}));
