// An editor made of the protocol's own SDK. It also holds each message of the agent to the protocol's
// schema, since the SDK passes over what it cannot read.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable, Writable } from "node:stream";

import * as acp from "@agentclientprotocol/sdk";
import Ajv from "ajv/dist/2020.js";

export const AGENT = join(process.env.EXAMPLES, "editor_agent");
export const MODULES = join(import.meta.dirname, "../node_modules");

const schema = JSON.parse(readFileSync(join(MODULES, "@agentclientprotocol/sdk/schema/v1/schema.json")));
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema({ $defs: schema.$defs }, "acp");

function faultIn(value, method, isResponse) {
  const fits = ([name, type]) => type["x-method"] === method && name.endsWith("Response") === isResponse;
  const validate = ajv.getSchema(`acp#/$defs/${Object.entries(schema.$defs).find(fits)[0]}`);
  return validate(value) ? [] : [`${method} ${JSON.stringify(value)}: ${ajv.errorsText(validate.errors)}`];
}

/** A directory to work in, and a database beside it. */
export function project(t) {
  const root = realpathSync(mkdtempSync(join(tmpdir(), "acp-")));
  t.after(() => rmSync(root, { recursive: true, force: true, maxRetries: 5 }));
  const cwd = join(root, "my project");
  mkdirSync(cwd);
  return { root, cwd, database: join(root, "sessions.db") };
}

export const choose = (optionId) => ({ outcome: { outcome: "selected", optionId } });

/** Starts the agent. Set `permit` and `fill` to play the user. */
export async function editor(t, { cwd, database }, clientCapabilities = {}) {
  const child = spawn(AGENT, database ? [database] : [], { stdio: ["pipe", "pipe", "inherit"] });
  const [news, faults, exited] = [new EventEmitter(), [], once(child, "exit")];
  t.after(() => child.kill("SIGKILL"));
  t.after(() => assert.deepEqual(faults, []));

  const self = { child, exited, updates: [], asked: [], permit: () => choose("allow_once") };
  const stream = acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  const watched = new TransformStream({
    transform(message, next) {
      if (message.method) faults.push(...faultIn(message.params, message.method, false));
      if (message.method === "session/update") {
        self.updates.push({ ...message.params.update, sessionId: message.params.sessionId });
      }
      next.enqueue(message);
      news.emit("news");
    },
  });
  const user = (role) => (context) => {
    self.asked.push(context.params);
    news.emit("news");
    return self[role](context.params, context.signal);
  };
  const connection = acp
    .client({ name: "test" })
    .onNotification("session/update", () => {})
    .onRequest("session/request_permission", user("permit"))
    .onRequest("elicitation/create", user("fill"))
    .connect({ writable: stream.writable, readable: stream.readable.pipeThrough(watched) });

  self.request = async (method, params, options) => {
    const result = await connection.agent.request(method, params, options);
    faults.push(...faultIn(result, method, true));
    return result;
  };
  self.open = async (mcpServers = []) => (await self.request("session/new", { cwd, mcpServers })).sessionId;
  self.load = (sessionId) => self.request("session/load", { sessionId, cwd, mcpServers: [] });
  self.cancel = (sessionId) => connection.agent.notify("session/cancel", { sessionId });
  /** `script` is the model's steps, or plain text. */
  self.prompt = (sessionId, script, options) => {
    const text = typeof script === "string" ? script : JSON.stringify(script);
    self.updates = [];
    return self.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] }, options);
  };
  self.until = async (happened) => {
    while (!happened()) await once(news, "news");
  };
  self.of = (kind) => self.updates.filter((update) => update.sessionUpdate === kind);
  self.text = (kind = "agent_message_chunk") => self.of(kind).map((it) => it.content.text ?? "").join("");
  /** Each tool call as the editor would now show it. */
  self.toolCalls = () => {
    const calls = new Map();
    for (const update of self.updates.filter((it) => it.toolCallId)) {
      assert.equal(calls.has(update.toolCallId), update.sessionUpdate === "tool_call_update");
      calls.set(update.toolCallId, { ...calls.get(update.toolCallId), ...update });
    }
    return [...calls.values()];
  };
  /** The conversation as the model sees it, without the prompt that asks for that. */
  self.seen = async (sessionId) => {
    assert.equal((await self.prompt(sessionId, "Show.")).stopReason, "end_turn");
    return JSON.parse(self.text()).slice(0, -1).map((message) => message.text);
  };
  self.initialized = await self.request("initialize", { protocolVersion: 1, clientCapabilities });
  return self;
}
