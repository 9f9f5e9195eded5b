import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";

import { CopilotKitCore } from "@copilotkit/core";

import { AgUi } from "./clients.js";
import { ChatAgent } from "./copilotkit.js";
import { directory, start, until } from "./process.js";

const replica = () => start("front_end_server", [join(directory, "copilotkit.db")]);
const [server, second] = [await replica(), await replica()];
after(() => Promise.all([server.kill(), second.kill()]));

/** CopilotKit without React. `useFrontendTool` and `useHumanInTheLoop` register tools like these. */
function page(tools, at = server, threadId = randomUUID()) {
  const [probe, errors] = [new AgUi(server, threadId), []];
  const agent = new ChatAgent({ url: `${at.url}/ag-ui`, threadId });
  const core = new CopilotKitCore({ agents__unsafe_dev_only: { default: agent }, tools });
  core.subscribe({ onError: ({ error }) => void errors.push(error.message) });
  const send = (content) => (agent.addMessage({ id: randomUUID(), role: "user", content }), core.runAgent({ agent }));
  return { core, agent, probe, errors, send, shown: () => probe.shown(agent.messages) };
}

const asks = (name, handler) => ({ name, type: "human-in-the-loop", handler });

test("a tool in the browser runs only after its approval", async () => {
  for (const approved of [true, false]) {
    const order = [];
    const { send, shown, errors } = page([
      asks("approve_camera", async () => (order.push("asked"), { approved })),
      { name: "camera", handler: async () => (order.push("ran"), "a photo") },
    ]);
    await send("call camera");
    const expected = approved ? [["asked", "ran"], "a photo"] : [["asked"], "denied: the user said no"];
    assert.deepEqual([errors, order, shown().at(-1)], [[], expected[0], `assistant: Got ${expected[1]}`]);
  }
});

test("a human in the loop approves a tool of the server's", async () => {
  const { send, shown, errors, probe } = page([asks("refund", async () => ({ approved: true }))]);
  await send("call refund");
  assert.deepEqual([errors, shown()], [[], ["user: call refund", 'refund {"order":7} gave refunded', "assistant: Got refunded"]]);
  assert.deepEqual(await probe.get("refunds"), [{ order: 7 }]);
});

test("Stop stops the call, and the first connect loads the thread", async () => {
  const { core, agent, send, shown, probe } = page([]);
  await send("hi");
  const sent = send("slow");
  await until(() => shown().at(-1) === "assistant: One, ");
  core.stopAgent({ agent });
  await sent;
  await until(async () => (await probe.get("messages"))[2].metadata?.ending?.kind === "stopped");
  const other = page([], second, agent.threadId);
  await other.core.connectAgent({ agent: other.agent });
  assert.deepEqual([other.errors, other.shown()], [[], ["user: hi", "assistant: Echo hi", "user: slow", "assistant: One, "]]);
});

test("a request for suggestions stores no chat", async (t) => {
  // CopilotKit prints the refusal.
  t.mock.method(console, "warn", () => {});
  t.mock.method(console, "error", () => {});
  const { core, send } = page([]);
  const suggested = [];
  const plain = globalThis.fetch;
  core.getAgent("default").fetch = async (url, init) => {
    const response = await plain(url, init);
    if (init.body.includes("copilotkitSuggest")) suggested.push([JSON.parse(init.body).threadId, response.status]);
    return response;
  };
  core.addSuggestionsConfig({ instructions: "Suggest.", available: "after-first-message" });
  await send("hi");
  await until(() => suggested.length);
  assert.deepEqual([suggested[0][1], await new AgUi(server, suggested[0][0]).get("messages")], [400, []]);
});

test("the manual shows this very agent", () => {
  const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
  assert.ok(read("../../../docs/front-ends.md").includes(read("copilotkit.js")));
});
