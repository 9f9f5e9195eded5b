// An MCP server for the editor to name. `where` shows how it was started, and `book` asks the user.
import { createInterface } from "node:readline";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const answer = (id, value) => send({ id, result: { content: [{ type: "text", text: JSON.stringify(value) }] } });
let booking;

for await (const line of createInterface(process.stdin)) {
  const { id, method, params, result } = JSON.parse(line);
  if (method === "initialize") {
    const serverInfo = { name: "desk", version: "1" };
    send({ id, result: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo } });
  } else if (method === "tools/list") {
    send({ id, result: { tools: ["where", "book"].map((name) => ({ name, inputSchema: { type: "object" } })) } });
  } else if (params?.name === "where") {
    answer(id, { cwd: process.cwd(), key: process.env.KEY, pid: process.pid });
  } else if (params?.name === "book") {
    booking = id;
    const requestedSchema = { type: "object", properties: { seats: { type: "integer" } } };
    send({ id: "question", method: "elicitation/create", params: { message: "How many?", requestedSchema } });
  } else if (id === "question") {
    answer(booking, result);
  }
}
