// The figures of `benches/replicas`. The model's server and the client are both here, so they share a clock.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { start } from "../clients/process.js";
import { newDatabase, sql } from "./databases.js";

const TOKEN = "token-of-the-benchmark";
const ROUNDS = 60;
const DEPLOYS = 15;
const COUNTED_SECONDS = 40;

/** A Chat Completions server. It emits each request's open response, and writes only what it is told to. */
const model = new EventEmitter();
const server = createServer((request, response) => {
  request.resume().on("end", () => model.emit("request", response.writeHead(200, { "content-type": "text/event-stream" })));
});
await once(server.listen(0, "127.0.0.1"), "listening");

const write = (response, content) => response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta: { content } }] })}\n\n`);

function serve(url) {
  const flags = ["--provider", "openai-chat", "--model", "mock", "--base-url", `http://127.0.0.1:${server.address().port}/v1`];
  return start("service", ["--listen", "127.0.0.1:0", "--grace", "0", ...flags], { POSTGRES_URL: url, TENANTS: `bench:${TOKEN}` });
}

async function ask(replica, path, body) {
  const headers = { authorization: `Bearer ${TOKEN}` };
  const response = await fetch(`${replica.url}/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
  return response;
}

/** Gives a function that reads on until the stream has some text. */
function reader(response) {
  const pieces = response.body.pipeThrough(new TextDecoderStream()).getReader();
  return async (text) => {
    for (let read = ""; !read.includes(text); ) {
      const { done, value } = await pieces.read();
      if (done) throw new Error(`the stream has ended without ${text}: ${read}`);
      read += value;
    }
  };
}

/** Starts a call, and waits until its model has the request. */
async function begin(replica) {
  const [id, asked] = [randomUUID(), once(model, "request")];
  const stream = await ask(replica, "ai-sdk", { id, message: { id, role: "user", parts: [{ type: "text", text: "Hello" }] } });
  return { id, sees: reader(stream), reply: (await asked)[0] };
}

async function time(work) {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

function report(what, route, times) {
  const percentile = (share) => times.toSorted((a, b) => a - b)[Math.floor(times.length * share)].toFixed(0);
  console.log(`${what}, ${route}: median ${percentile(0.5)} ms, 95th percentile ${percentile(0.95)} ms`);
}

/** The pauses spread the rounds over the periods of the polls. */
const pause = (round) => setTimeout(50 + ((round * 37) % 250));

async function reach(route) {
  const url = newDatabase()[route];
  const [holder, other] = [await serve(url), await serve(url)];
  const [tokens, stops] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    const { id, reply } = await begin(holder);
    const sees = reader(await ask(other, `ai-sdk/${id}/stream`));
    // The first token shows that the holder has heard of the watcher.
    write(reply, "first ");
    await sees("first");
    await pause(round);
    tokens.push(await time(() => (write(reply, "second "), sees("second"))));
    await pause(round + ROUNDS);
    const closed = once(reply, "close").then(() => performance.now());
    const started = performance.now();
    await ask(other, `chats/${id}/cancel`, {});
    stops.push((await closed) - started);
  }
  report("From a token to a watcher", route, tokens);
  report("From Stop to the closed connection", route, stops);
  await Promise.all([holder.kill(), other.kill()]);
}

/** From SIGTERM, with no grace, to the first token that the client reads from the next replica. */
async function deploy(route) {
  const [url, pauses] = [newDatabase()[route], []];
  let old = await serve(url);
  for (let round = 0; round < DEPLOYS; round++) {
    const fresh = await serve(url);
    const { id, reply, sees } = await begin(old);
    write(reply, "before ");
    await sees("before");
    await pause(round);
    model.once("request", (reply) => write(reply, "after "));
    let exited;
    pauses.push(await time(async () => {
      exited = old.kill("SIGTERM");
      await sees("shutting down");
      await reader(await ask(fresh, `ai-sdk/${id}/stream`))("after");
    }));
    await Promise.all([ask(fresh, `chats/${id}/cancel`, {}), exited]);
    old = fresh;
  }
  report("The pause in a deploy", route, pauses);
  await old.kill();
}

/** What the server itself counts. It adds a connection's counts up to 10 s late, so the start is waited out. */
async function waiting(calls) {
  const { name, direct } = newDatabase();
  const replica = spawn(join(process.env.EXAMPLES, "waiting_calls"), [direct, calls], { stdio: ["ignore", "pipe", "inherit"] });
  process.on("exit", () => replica.kill());
  await Promise.race([once(replica.stdout, "data"), once(replica, "exit").then(() => replica.killed || process.exit(1))]);
  await setTimeout(12_000);
  const query = `SELECT xact_commit + xact_rollback, tup_updated, active_time FROM pg_stat_database WHERE datname = '${name}'`;
  const count = () => sql(process.env.POSTGRES_URL, query).split("|").map(Number);
  const before = count();
  await setTimeout(COUNTED_SECONDS * 1000);
  const [transactions, rows, busy] = count().map((after, at) => ((after - before[at]) / COUNTED_SECONDS).toFixed(1));
  console.log(`${calls} waiting calls, each second: ${transactions} transactions, ${rows} rows written, ${busy} ms in statements`);
  replica.kill();
}

const works = process.argv.length > 2 ? process.argv.slice(2) : ["reach", "deploy", "waiting"];
for (const work of works) {
  const [measure, cases] = { reach: [reach, ["direct", "pooled"]], deploy: [deploy, ["direct", "pooled"]], waiting: [waiting, [100, 10_000]] }[work];
  for (const it of cases) await measure(it);
}
process.exit(0);
