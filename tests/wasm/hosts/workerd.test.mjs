import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

import { checkHost } from "./checks.mjs";
import { startMock } from "./mock.mjs";

const workerd = createRequire(import.meta.url)("workerd").default;
const example = fileURLToPath(new URL("../../../examples/wasm", import.meta.url));
const mock = await startMock();
const children = [];
const folder = mkdtempSync(`${tmpdir()}/invocant-workerd-`);
after(() => {
  children.forEach((child) => child.kill("SIGKILL"));
  rmSync(folder, { recursive: true });
});

/** Serves the worker in `directory`, and gives a function that posts JSON to it. */
async function serve(directory) {
  const child = spawn(workerd, ["serve", "workerd.capnp", "--socket-addr=http=127.0.0.1:0", "--control-fd=3"], {
    cwd: directory,
    env: { BASE_URL: mock.origin, MODEL: "mock" },
    stdio: ["ignore", "inherit", "inherit", "pipe"],
  });
  children.push(child);
  const exited = once(child, "exit").then(() => ['{"port":0}']);
  const { port } = JSON.parse(await Promise.race([once(createInterface(child.stdio[3]), "line"), exited]));
  assert(port, "workerd did not start");
  const origin = `http://127.0.0.1:${port}`;
  const post = async (body) => {
    const response = await fetch(origin, { method: "POST", body: JSON.stringify(body) });
    assert.equal(response.status, 200);
    return response.json();
  };
  return Object.assign(post, { origin });
}

// The example's module and settings, with a script that runs a scenario inside one request.
cpSync(example, folder, { recursive: true });
writeFileSync(`${folder}/worker.js`, `
  import { Assistant, initSync } from "./pkg/assistant.js";
  import module from "./pkg/assistant_bg.wasm";
  initSync({ module });
  ${readFileSync(new URL("scenarios.mjs", import.meta.url), "utf8").replace("export ", "")}
  export default {
    async fetch(request) {
      const [scenario, ...rest] = await request.json();
      return Response.json(await scenarios[scenario](Assistant, ...rest));
    },
  };
`);
const [runScenario, ask] = [await serve(folder), await serve(example)];
checkHost((...call) => runScenario(call), mock);

test("a hundred requests at once share a runtime and nothing else", async () => {
  // The mock answers none of them before all have come.
  const numbers = Array.from({ length: 100 }, (_, n) => n);
  const outcomes = await Promise.all(numbers.map((n) => ask({ user: `user${n}`, message: `crowd town${n}` })));
  const expected = numbers.map((n) => `For user${n}: It is 4 degrees and raining in town${n}.`);
  assert.deepEqual(outcomes.map(({ text }) => text), expected);
});

test("a client that leaves closes the model's connection, and the worker goes on", async () => {
  const client = request(ask.origin, { method: "POST" }).end(JSON.stringify({ message: "stall f" }));
  await fetch(`${mock.origin}/arrived/f`);
  // workerd takes a plain close for a client that has only finished sending.
  client.socket.resetAndDestroy();
  await once(client, "error");
  await fetch(`${mock.origin}/closed/f`);
  assert.equal((await ask({ message: "ping g" })).text, "Grüß dich.");
});

test("a suspended call resumes in another process", async () => {
  const question = { user: "ada", needsApproval: true };
  const { pending, conversation } = await ask({ ...question, message: "weather Bergen" });
  const { text } = await (await serve(example))({ ...question, conversation, approve: pending[0].id });
  assert.equal(text, "For ada: It is 4 degrees and raining in Bergen.");
  assert.equal(mock.count("weather Bergen"), 2);
});
