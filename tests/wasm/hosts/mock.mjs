// A Chat Completions server that streams. A message is "WHAT ID", and WHAT says how it behaves.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** Starts `handler` on a free port of loopback, and gives its origin. */
export async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

export async function startMock() {
  const events = new Map();
  const event = (name) => events.get(name) ?? events.set(name, Promise.withResolvers()).get(name);
  const requests = [];
  const count = (message) => requests.filter((other) => other === message).length;

  const origin = await listen(async (request, response) => {
    response.setHeader("access-control-allow-origin", "*");
    response.setHeader("access-control-allow-headers", "*");
    response.setHeader("access-control-expose-headers", "retry-after");
    if (request.method === "OPTIONS") return response.end();
    // GET /arrived/ID and GET /closed/ID answer once that has happened to the request ID.
    if (request.method === "GET") return event(request.url).promise.then(() => response.end());

    const { messages } = await json(request);
    const message = messages.find(({ role }) => role === "user").content;
    const [what, id] = message.split(" ");
    const result = messages.find(({ role }) => role === "tool");
    requests.push(message);
    response.on("close", event(`/closed/${id}`).resolve);
    event(`/arrived/${id}`).resolve();

    const send = (delta, finish_reason) => new Promise((sent) => {
      if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" });
      response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }] })}\n\n`, sent);
    });
    if (what === "silent") return;
    if (what === "stall") return send({ content: "So far" });
    if (what === "redirect") return response.writeHead(307, { location: "/moved" }).end();
    if (what === "busy" && count(message) === 1) {
      response.sendDate = false;
      return response.writeHead(429, { "retry-after": new Date().toUTCString() }).end();
    }
    if (what === "break" && count(message) === 1) {
      await send({ content: "Half" });
      await event(`/closed/${id}-seen`).promise;
      return response.destroy();
    }
    if (what === "crowd" && !result) {
      if (requests.filter((other) => other.startsWith("crowd")).length === 100) event("crowd").resolve();
      await event("crowd").promise;
    }
    if (result || what === "busy" || what === "break" || what === "ping") {
      for (const content of (result?.content ?? "Grüß dich.").split(/(?= )/)) await send({ content });
      await send({}, "stop");
    } else {
      const call = { name: "get_weather", arguments: JSON.stringify({ city: id }) };
      await send({ tool_calls: [{ index: 0, id: "call_1", type: "function", function: call }] }, "tool_calls");
    }
    response.end("data: [DONE]\n\n");
  });
  return { origin, count };
}
