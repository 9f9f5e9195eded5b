import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { choose, editor, project } from "./support.js";

const never = () => new Promise(() => {});
const use = (...tools) => ({ tools });
const done = { say: "Done." };
const shell = (command) => ["shell", { command }];
const write = (path) => ["write_file", { path, content: "new\n" }];
const output = (call) => call.content.map((it) => it.content?.text).join("");
const statuses = (zed) => zed.toolCalls().map((call) => call.status);

async function opened(t, capabilities) {
  const place = project(t);
  const zed = await editor(t, place, capabilities);
  return { ...place, place, zed, id: await zed.open() };
}

test("text and reasoning stream, and usage is reported", async (t) => {
  const { zed, id } = await opened(t);
  assert.equal(zed.initialized.protocolVersion, 1);
  for (const amount of [0.002, 0.004]) {
    const response = await zed.prompt(id, [{ think: "Hm.", say: "Hello there, 世界." }]);
    assert.deepEqual([response.stopReason, response.usage.totalTokens], ["end_turn", 1100]);
    assert.deepEqual([zed.text("agent_thought_chunk"), zed.text()], ["Hm.", "Hello there, 世界."]);
    assert.equal(zed.of("agent_message_chunk").length, 3);
    assert.equal(new Set(zed.of("agent_message_chunk").map((it) => it.messageId)).size, 1);
    const [{ used, size, cost }] = zed.of("usage_update");
    assert.deepEqual({ used, size, cost }, { used: 1100, size: 8000, cost: { amount, currency: "USD" } });
  }
});

test("files in a prompt reach the model", async (t) => {
  const { zed, id, cwd } = await opened(t);
  const uri = (name) => pathToFileURL(join(cwd, name)).href;
  const prompt = [
    { type: "text", text: "Compare" },
    { type: "resource_link", name: "a", uri: uri("src/é a.rs") },
    { type: "text", text: " with " },
    { type: "resource", resource: { uri: uri("b.rs"), text: "fn b() {}" } },
    { type: "image", mimeType: "image/png", data: "iVBORw0KGgo=" },
  ];
  await zed.request("session/prompt", { sessionId: id, prompt });
  const expected = { text: "Compare @src/é a.rs with @b.rs", documents: [["b.rs", "fn b() {}"]], images: 1 };
  assert.deepEqual(JSON.parse(zed.text()), [expected]);
});

test("an edit shows its diff before it is allowed and after it is made", async (t) => {
  const { zed, id, cwd } = await opened(t);
  const path = join(cwd, "a.txt");
  writeFileSync(path, "one\ntwo\n");
  let before;
  zed.permit = () => {
    before = readFileSync(path, "utf8");
    return choose("allow_once");
  };
  const edit = ["edit_file", { path: "a.txt", old_text: "two", new_text: "2" }];
  await zed.prompt(id, [use(["read_file", { path: "a.txt" }]), use(edit), done]);

  const diff = { type: "diff", path, oldText: "one\ntwo\n", newText: "one\n2\n" };
  const [read, edited] = zed.toolCalls();
  assert.deepEqual([read.kind, read.status, read.locations], ["read", "completed", [{ path }]]);
  assert.deepEqual([edited.kind, edited.status, edited.content], ["edit", "completed", [diff]]);
  assert.deepEqual(zed.asked.map((it) => it.toolCall.toolCallId), [edited.toolCallId]);
  assert.deepEqual(zed.asked[0].toolCall.content.at(-1), diff);
  assert.deepEqual([before, readFileSync(path, "utf8")], [diff.oldText, diff.newText]);
});

test("only a choice to allow runs a tool, and once means once", async (t) => {
  const { zed, id, cwd } = await opened(t);
  const users = [() => choose("allow_once"), () => choose("reject_once"), () => choose("other"), () => assert.fail()];
  for (const [index, user] of users.entries()) {
    zed.permit = user;
    assert.equal((await zed.prompt(id, [use(write(`${index}`)), done])).stopReason, "end_turn");
    assert.deepEqual(statuses(zed), [index === 0 ? "completed" : "failed"]);
    assert.equal(existsSync(join(cwd, `${index}`)), index === 0);
  }
});

test("always covers one tool or one command in one session, also after a restart", async (t) => {
  const { zed, id, place } = await opened(t);
  const allowed = (name) => [use(write(name)), use(shell("true")), use(["pay", {}]), done];
  zed.permit = () => choose("allow_always");
  await zed.prompt(id, allowed("a"));
  await zed.prompt(id, allowed("b"));
  assert.deepEqual([zed.asked.length, statuses(zed)], [3, Array(3).fill("completed")]);
  zed.child.kill("SIGKILL");

  const next = await editor(t, place);
  await next.load(id);
  await next.prompt(id, allowed("c"));
  assert.deepEqual([next.asked, statuses(next)], [[], Array(3).fill("completed")]);
  await next.prompt(id, [use(shell("true; echo more")), done]);
  await next.prompt(await next.open(), [use(write("d")), done]);
  assert.deepEqual(next.asked.map((it) => it.toolCall.title), ["true; echo more", "write_file d"]);
});

test("a tool that is allowed runs while another still waits", async (t) => {
  const { zed, id } = await opened(t);
  zed.permit = async () => {
    if (zed.asked.length === 1) await zed.until(() => statuses(zed).includes("completed"));
    return choose("allow_once");
  };
  await zed.prompt(id, [use(["pay", {}], ["helper", { input: JSON.stringify([use(shell("true")), done]) }]), done]);
  assert.deepEqual(zed.toolCalls().map((it) => [it.title, it.status]), [
    ["pay", "completed"],
    ["helper", "completed"],
    ["true", "completed"],
  ]);
  const [pay, , command] = zed.toolCalls();
  assert.deepEqual(zed.asked.map((it) => it.toolCall.toolCallId), [pay.toolCallId, command.toolCallId]);
  assert.equal(zed.text(), "Done.", "the child's text is not the agent's");
});

test("children that use the same ids are each asked once, and each show their own output", async (t) => {
  const { zed, id } = await opened(t);
  zed.permit = async ({ toolCall }) => {
    // The first child is allowed first, and ends last.
    if (toolCall.title.includes("quick")) await zed.until(() => zed.toolCalls()[2].status === "in_progress");
    return choose("allow_once");
  };
  const commands = ["until [ -e go ]; do sleep 0.05; done; echo slow", "echo quick"];
  const children = [[shell(commands[0]), shell("true")], [shell(commands[1]), shell("touch go")]];
  const script = [use(...children.map((tools) => ["helper", { input: JSON.stringify([use(...tools), done]) }])), done];
  assert.equal((await zed.prompt(id, script)).stopReason, "end_turn");
  assert.deepEqual(statuses(zed), Array(6).fill("completed"));
  assert.equal(new Set(zed.asked.map((it) => it.toolCall.toolCallId)).size, 4);
  assert.equal(zed.asked.length, 4);
  for (const call of zed.toolCalls().filter((it) => it.title.includes("echo"))) {
    assert.ok(output(call).includes(call.title.split(" ").at(-1)), "each has its own output");
  }
});

test("an attachment that the provider rejects does not spoil the session", async (t) => {
  const { zed, id } = await opened(t);
  const prompt = [{ type: "image", mimeType: "image/png", data: "AAAA" }];
  await assert.rejects(zed.request("session/prompt", { sessionId: id, prompt }), /no image/);
  assert.deepEqual(await zed.seen(id), []);
});

test("a command's output is live, and a cancel ends it and keeps that output", async (t) => {
  const { zed, id } = await opened(t);
  const response = zed.prompt(id, [use(shell("printf '\\033[31mred%s\\033[0m' $((6*7)); sleep 600")), done]);
  await zed.until(() => zed.toolCalls().some((it) => it.content && output(it) === "```\nred42\n```"));
  await zed.cancel(id);
  assert.equal((await response).stopReason, "cancelled");
  assert.deepEqual(statuses(zed), ["failed"]);
  assert.match((await zed.seen(id)).at(-1), /red42/);
});

test("a cancel ends a reply or a dialog, and never the next prompt", async (t) => {
  const { zed, id, cwd } = await opened(t);
  const stalled = zed.prompt(id, [{ say: "Wait", stall: true }]);
  await zed.until(() => zed.text() === "Wait");
  zed.cancel(id);
  const next = zed.prompt(id, [done]);
  assert.deepEqual([(await stalled).stopReason, (await next).stopReason], ["cancelled", "end_turn"]);

  let closed;
  zed.permit = (_, signal) => (closed = once(signal, "abort")).then(() => choose("allow_once"));
  const asking = zed.prompt(id, [use(write("a")), done]);
  await zed.until(() => zed.asked.length === 1);
  await zed.cancel(id);
  assert.equal((await asking).stopReason, "cancelled");
  await closed;
  assert.deepEqual(statuses(zed), ["failed"]);

  zed.permit = () => ({ outcome: { outcome: "cancelled" } });
  assert.equal((await zed.prompt(id, [use(write("a")), done])).stopReason, "cancelled");
  const abort = new AbortController();
  const aborted = zed.prompt(id, [{ say: "Wait", stall: true }], { cancellationSignal: abort.signal });
  await zed.until(() => zed.text() === "Wait");
  abort.abort();
  assert.equal((await aborted).stopReason, "cancelled");
  await zed.seen(id);
  assert.ok(!existsSync(join(cwd, "a")));
});

test("sessions run side by side, each with its own conversation, with a store or without", async (t) => {
  for (const place of [project(t), { cwd: project(t).cwd }]) {
    const zed = await editor(t, place);
    assert.equal(zed.initialized.agentCapabilities.loadSession, "database" in place);
    const [slow, quick] = [await zed.open(), await zed.open()];
    const stalled = zed.prompt(slow, [{ say: "Wait", stall: true }]);
    await zed.until(() => zed.text() === "Wait");
    await zed.prompt(quick, "I am Ada.");
    await zed.cancel(slow);
    await stalled;
    assert.deepEqual(await zed.seen(quick), ["I am Ada.", "(a reply)"]);
    assert.doesNotMatch((await zed.seen(slow)).join(), /Ada/);
  }
});

test("a session that was killed in a dialog is replayed, and goes on without that tool", async (t) => {
  const { zed, id, place, cwd } = await opened(t);
  const script = [{ think: "Hm.", say: "Looking.", ...use(["list_files", {}]) }, use(write("a"))];
  zed.permit = never;
  zed.prompt(id, script).catch(() => {});
  await zed.until(() => zed.asked.length === 1);
  zed.child.kill("SIGKILL");
  await zed.exited;

  const next = await editor(t, place);
  await assert.rejects(next.load("nobody's"), { code: -32002 });
  await next.request("session/resume", { sessionId: id, cwd });
  assert.deepEqual(next.updates, []);
  await next.load(id);
  const texts = ["user_message_chunk", "agent_thought_chunk", "agent_message_chunk"].map(next.text);
  assert.deepEqual([texts, statuses(next)], [[JSON.stringify(script), "Hm.", "Looking."], ["completed", "failed"]]);
  assert.match((await next.seen(id)).at(-1), /moved on/);
  assert.deepEqual([next.asked, existsSync(join(cwd, "a"))], [[], false]);
});

test("each way to stop has its reason, and the session goes on", async (t) => {
  const { zed, id } = await opened(t);
  assert.equal((await zed.prompt(id, [{ say: "No.", finish: "refused" }])).stopReason, "refusal");
  assert.equal((await zed.prompt(id, "My secret.")).stopReason, "refusal");
  assert.match(zed.text(), /No secrets\./);
  assert.deepEqual(await zed.seen(id), [], "a refused turn is left out");

  assert.equal((await zed.prompt(id, [{ say: "Lo", finish: "length" }])).stopReason, "max_tokens");
  const endless = Array.from({ length: 9 }, (_, index) => use(["read_file", { path: `${index}` }]));
  assert.equal((await zed.prompt(id, endless)).stopReason, "max_turn_requests");
  await assert.rejects(zed.prompt(id, [{ fail: true }]), /the model is down/);
  await zed.prompt(id, [{ falter: "Wrong", say: "Right" }]);
  assert.match(zed.text(), /^Wrong\s+> .*withdrawn.\s+Right$/);
  await zed.prompt(id, [use(["elsewhere", {}]), done]);
  assert.match(output(zed.toolCalls()[0]), /not available in an editor/);
});

test("a tool's question becomes a form, if the editor has forms", async (t) => {
  for (const [capabilities, result] of [[{ elicitation: { form: {} } }, /hello, Ada/], [{}, /cannot ask/]]) {
    const { zed, id } = await opened(t, capabilities);
    zed.fill = () => ({ action: "accept", content: { answer: "Ada" } });
    await zed.prompt(id, [use(["ask_name", {}]), done]);
    assert.match(output(zed.toolCalls()[0]), result);
  }
});

test("an answer that a guardrail refuses is not asked for again and again", async (t) => {
  const { zed, id } = await opened(t, { elicitation: { form: {} } });
  zed.fill = () => ({ action: "accept", content: { answer: "a secret" } });
  await zed.prompt(id, [use(["ask_name", {}]), done]);
  assert.equal(zed.asked.length, 1);
});

test("the editor's MCP servers belong to their session, can ask, and end with it", async (t) => {
  const { zed, id: other, cwd } = await opened(t, { elicitation: { form: {} } });
  const args = [join(import.meta.dirname, "mcp-server.js")];
  const id = await zed.open([
    { name: "broken", command: join(cwd, "missing"), args: [], env: [] },
    { name: "desk", command: process.execPath, args, env: [{ name: "KEY", value: "k" }] },
  ]);
  zed.fill = () => ({ action: "accept", content: { seats: 3 } });
  await zed.prompt(id, [use(["desk_where", {}]), use(["desk_book", {}]), done]);
  assert.match(zed.text(), /MCP server "broken".*cannot start it/);
  const [where, booked] = zed.toolCalls().map((call) => JSON.parse(output(call).replaceAll("```", "")));
  assert.deepEqual([where.cwd, where.key, booked], [cwd, "k", { action: "accept", content: { seats: 3 } }]);
  assert.match(zed.asked[0].message, /"desk".*How many\?/);

  await zed.prompt(other, [use(["desk_where", {}]), done]);
  assert.match(output(zed.toolCalls()[0]), /there is no tool/);
  await zed.request("session/close", { sessionId: id });
  assert.throws(() => process.kill(where.pid, 0), { code: "ESRCH" });
  await assert.rejects(zed.prompt(id, "Hello?"), { code: -32002 });
});

test("when the editor goes, a running command is stopped and saved, and the agent exits", async (t) => {
  const { zed, id, place } = await opened(t);
  zed.prompt(id, [use(shell("echo $((6*7)); sleep 600")), done]).catch(() => {});
  await zed.until(() => zed.toolCalls().some((it) => it.content && output(it).includes("42")));
  zed.child.stdin.end();
  assert.deepEqual(await zed.exited, [0, null]);
  const next = await editor(t, place);
  await next.load(id);
  assert.match(output(next.toolCalls()[0]), /42/);
});
