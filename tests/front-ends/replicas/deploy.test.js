// Three replicas of the service example are replaced one by one, while the real clients talk to them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { AgUi, AiSdk } from "../clients/clients.js";
import { PATIENCE, directory, start, until } from "../clients/process.js";
import { balance } from "./balancer.js";
import { newDatabase } from "./databases.js";

const CONVERSATIONS = 200;
/** Each of the three replicas meets both signals. */
const SIGNALS = ["SIGTERM", "SIGKILL", "SIGTERM", "SIGKILL", "SIGTERM", "SIGKILL"];
/** What a client may be told while a replica goes. Any other error fails the test. */
const PASSING = /shutting down|server stopped|could not be loaded or saved|aborted|ECONNRESET/;

const token = (number) => `token-of-tenant-${number % 100}-0123`;
const TENANTS = Array.from({ length: 100 }, (_, number) => `t${number}:${token(number)}`).join();

// The AG-UI client prints each broken stream, and those are the point here.
console.error = console.warn = () => {};

/** A user's tab. When its stream breaks it reconnects, which only watches: it never asks for anything twice. */
class Tab {
  reconnects = 0;

  constructor(number) {
    const server = { url: `/${token(number)}` };
    Object.assign(this, { number, server, Client: number % 2 ? AgUi : AiSdk, id: `chat-${number}` });
    this.client = new this.Client(server, this.id);
  }

  /** Opens the conversation afresh, and follows its last turn. */
  async reload() {
    const client = (this.client = new this.Client(this.server, this.id));
    if (client instanceof AgUi) return client.resume();
    let isIdle = false;
    client.chat.transport.fetch = async (url, init) => {
      const response = await client.fetch(url, init);
      isIdle = response.status === 204;
      return response;
    };
    client.messages = await client.get("messages");
    await client.resume();
    if (isIdle) client.messages = await client.get("messages");
  }

  /** Follows a turn to its end. */
  async follow(run) {
    for (await run; this.client.error; this.reconnects++) {
      assert.match(this.client.error, PASSING);
      await this.reload();
    }
  }

  send(text) {
    return this.follow(this.client.send(text));
  }

  /** Posts what the client is about to post a second time, at the same moment. */
  async doubleClick(click) {
    const { client } = this;
    const before = client.posted.length;
    const first = this.follow(click());
    // It is awaited below.
    first.catch(() => {});
    await until(() => client.posted.length > before);
    const second = await fetch(client.api, { method: "POST", body: client.posted[before] });
    assert.equal(second.status, 200, second.ok || (await second.text()));
    await Promise.all([second.body.cancel(), first]);
  }

  /** Waits until a line is shown, while `run` goes on. */
  async sees(pattern, run) {
    const describe = () => `${pattern} in ${this.client.shown().join(" | ")} (${this.client.error})`;
    const isShown = () => this.client.shown().some((line) => pattern.test(line));
    let hasEnded = false;
    run.catch(() => {}).then(() => (hasEnded = true));
    await until(() => hasEnded || isShown(), describe);
    assert.ok(isShown(), describe());
  }

  async post(action, body) {
    const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
    return (await fetch(`${this.server.url}/chats/${this.id}/${action}`, options)).status;
  }

  /** Checks what the tab shows, and that the stored history is the same. Gives its lines. */
  async agrees() {
    const shown = this.client.shown();
    assert.deepEqual(this.client.shown(await this.client.get("messages")), shown);
    return shown;
  }
}

const sum = (a, b) => [`user: ${a} + ${b}`, `add {"a":${a},"b":${b}} gave ${a + b}`, `assistant: add says: ${a + b}`];

/** Each conversation begins with one of these, and then asks for a refund. */
const OPENINGS = {
  async send(tab) {
    await tab.send("1 + 2");
    assert.deepEqual(await tab.agrees(), sum(1, 2));
  },
  async doubleClick(tab) {
    await tab.doubleClick(() => tab.client.send("2 + 3"));
    assert.deepEqual(await tab.agrees(), sum(2, 3));
  },
  async steer(tab) {
    const run = tab.send("/wait");
    await tab.sees(/Waiting to be steered/, run);
    assert.equal(await tab.post("steer", { message: "3 + 4", id: "steer" }), 202);
    await run;
    // A call can end before its replica has heard of the steering, and hands that back to be sent as a message.
    for (const { message } of tab.client.notices.filter(({ kind }) => kind === "undelivered")) {
      tab.wasHandedBack = true;
      await tab.send(message);
    }
    // A reply that was streaming when its replica went is not kept.
    assert.deepEqual((await tab.agrees()).filter((line) => !line.includes("Waiting")), ["user: /wait", ...sum(3, 4)]);
  },
  async stop(tab) {
    const run = tab.send("/stall");
    await tab.sees(/Stalling/, run);
    // If the response to a Stop is lost, its repeat finds the call ended.
    assert.ok([202, 409].includes(await tab.post(`cancel/${tab.client.user(0).id}`, {})));
    await run;
    assert.equal((await tab.client.get("messages"))[0].metadata.ending.kind, "stopped");
  },
  async edit(tab) {
    await tab.send("4 + 5");
    await tab.follow(tab.client.edit(0, "5 + 6"));
    assert.deepEqual(await tab.agrees(), sum(5, 6));
  },
  async reload(tab) {
    const first = tab.client;
    const run = first.send("Research owls");
    await until(() => first.error || first.shown().length > 1);
    if (first.error) assert.match(first.error, PASSING);
    tab.hasResearched = true;
    await Promise.all([first.disconnect(), run]);
    await tab.follow(tab.reload());
    const found = "I have read 4 pages.";
    const lines = ["user: Research owls", `research {"input":"Research owls"} gave ${found}`, `assistant: research says: ${found}`];
    assert.deepEqual(await tab.agrees(), lines);
  },
};

/** Gives whether the refund's tool has finished. If its replica died as it ran, nobody can know what it did. */
async function converse(tab) {
  const openings = Object.values(OPENINGS);
  await openings[(tab.number >> 1) % openings.length](tab);
  await tab.send(`Refund order ${tab.number}`);
  assert.equal(tab.client.approvals().length, 1);
  await tab.doubleClick(() => tab.client.answer({ approved: true }));
  const answer = (await tab.agrees()).at(-1);
  assert.match(answer, new RegExp(`^assistant: refund says: (order ${tab.number} is refunded|interrupted)`));
  return !answer.includes("interrupted");
}

async function deploy(t, location) {
  const [flags, env] = location.startsWith("postgres") ? [[], { POSTGRES_URL: location }] : [["--db", location], {}];
  const serve = () => start("service", ["--listen", "127.0.0.1:0", "--grace", "1", "--lease", "4", ...flags], { TENANTS, ...env });
  const all = await Promise.all([serve(), serve(), serve()]);
  const [serving, urls] = [[...all], all.map(({ url }) => url)];
  globalThis.fetch = balance(urls);
  t.after(() => Promise.all(all.map((replica) => replica.kill())));

  const tabs = Array.from({ length: CONVERSATIONS }, (_, number) => new Tab(number));
  const failures = [];
  // Each step of the deploy lets in a share of the users, and goes ahead once their slow calls run.
  const share = CONVERSATIONS / SIGNALS.length;
  const steps = SIGNALS.map(() => Promise.withResolvers());
  const stepOf = (tab) => Math.floor(tab.number / share);
  const user = async (tab) => {
    await steps[stepOf(tab)].promise;
    const hangs = setTimeout(2 * PATIENCE, undefined, { ref: false }).then(() => assert.fail("it has got no answer"));
    const fail = (error) => void failures.push(`${tab.id} shows ${tab.client.shown().join(" | ")}: ${error.stack}`);
    tab.isRefunded = await Promise.race([converse(tab), hangs]).catch(fail);
  };
  const replace = async () => {
    for (const [step, signal] of SIGNALS.entries()) {
      const [place, fresh] = [step % 3, await serve()];
      all.push(fresh);
      steps[step].resolve();
      await until(() => failures.length > 0 || tabs.filter((tab) => stepOf(tab) === step && tab.hasResearched).length >= 4);
      // The balancer learns of it only afterwards.
      const [code] = await serving[place].kill(signal);
      assert.equal(code, signal === "SIGTERM" ? 0 : null, serving[place].output());
      [serving[place], urls[place]] = [fresh, fresh.url];
    }
  };
  await Promise.all([replace(), ...tabs.map(user)]);
  await Promise.all(serving.map((replica) => replica.kill("SIGTERM")));
  const output = all.map((replica) => replica.output()).join("");
  assert.equal(failures.length, 0, `${failures.join("\n")}\n${output.replace(/^paid .*\n/gm, "")}`);

  for (const { number, isRefunded } of tabs) {
    const payments = output.split(`paid the refund of order ${number} in`).length - 1;
    assert.ok(payments === 1 || (payments === 0 && !isRefunded), `order ${number} was paid ${payments} times`);
  }
  assert.equal(execFileSync(join(process.env.EXAMPLES, "audit_service"), [location], { encoding: "utf8" }), `${CONVERSATIONS} sessions\n`);

  const total = (numbers) => numbers.reduce((sum, number) => sum + Number(number), 0);
  const handedOver = total([...output.matchAll(/(\d+) handed over/g)].map((match) => match[1]));
  const [reconnects, interrupted] = [total(tabs.map((tab) => tab.reconnects)), total(tabs.map((tab) => !tab.isRefunded))];
  const handedBack = tabs.filter((tab) => tab.wasHandedBack).length;
  t.diagnostic(`${handedOver} calls handed over, ${reconnects} reconnects, ${interrupted} refunds interrupted, ${handedBack} steers handed back`);
  assert.ok(reconnects > 0, "the deploy has met calls that ran");
  assert.ok(handedBack <= CONVERSATIONS / 40, "steering reaches calls on other replicas");
  assert.ok(interrupted <= CONVERSATIONS / 20, "only a kill while a refund runs interrupts it");
}

test("a deploy loses nothing on SQLite", (t) => deploy(t, join(directory, "replicas.db")));
test("a deploy loses nothing on PostgreSQL", (t) => deploy(t, newDatabase().direct));
test("a deploy loses nothing through PgBouncer", (t) => deploy(t, newDatabase().pooled));
