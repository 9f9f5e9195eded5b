// The promises that hold in every host. `run(scenario, origin, message)` runs one there.
import assert from "node:assert/strict";
import { test } from "node:test";

export function checkHost(run, { origin, count }) {
  test("a hundred calls at once each see their own context", async () => {
    const expected = Array.from({ length: 100 }, (_, n) => `For user${n}: user${n} has sun in city${n}`);
    assert.deepEqual(await run("hundred", origin), expected.map((text) => ({ text, streamed: text })));
  });

  test("a cancel closes a connection that streams, and keeps the text", async () => {
    const { text, error } = await run("cancelWhileStreaming", origin);
    assert.match(error, /cancelled/);
    assert.equal(text, "So far");
  });

  test("a cancel closes a connection that has not answered", async () => {
    assert.match((await run("cancelBeforeHeaders", origin)).error, /cancelled/);
  });

  test("a connection that breaks is retried, and its text is taken back", async () => {
    assert.deepEqual(await run("broken", origin), { text: "Grüß dich.", shown: ["Half", "-Half", "Grüß", " dich."] });
  });

  test("an error with a date to retry at and no Date header is retried", async () => {
    assert.equal((await run("ask", origin, "busy d")).text, "Grüß dich.");
    assert.equal(count("busy d"), 2);
  });

  test("a redirect is not followed", async () => {
    assert.match((await run("ask", origin, "redirect e")).error, /redirect|307/);
    assert.equal(count("redirect e"), 1);
  });

  const server = process.env.MODEL_SERVER;
  test("a real model calls the tool and answers", { skip: !server && "MODEL_SERVER is not set" }, async () => {
    const { text, error, conversation } = await run("ask", server, "What is the weather in Oslo?");
    assert.equal(error, null);
    assert.match(conversation, /For ada: ada has sun in Oslo/);
    assert.notEqual(text, "");
  });
}
