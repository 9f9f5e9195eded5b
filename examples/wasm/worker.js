// @ts-check
// POST a question as JSON, such as {"user":"ada","message":"What is the weather in Oslo?"}.
// It trusts its client with the user and the conversation. A real service keeps both itself.
import { Assistant, initSync } from "./pkg/assistant.js";
import module from "./pkg/assistant_bg.wasm";

initSync({ module });

/** @type {(user: string, city: string) => Promise<string>} */
const weather = async (_user, city) => `It is 4 degrees and raining in ${city}.`;

/** One runtime serves every request. @type {Assistant | undefined} */
let assistant;

export default {
  /** @type {(request: Request, env: {BASE_URL: string, MODEL: string}, context: {waitUntil(work: Promise<unknown>): void}) => Promise<Response>} */
  async fetch(request, env, context) {
    assistant ??= new Assistant(env.BASE_URL, env.MODEL, weather);
    try {
      const outcome = assistant.ask(await request.json(), () => {}, request.signal);
      // When the client leaves, the call needs a moment to see its cancel and free what it holds.
      context.waitUntil(outcome.catch(() => {}));
      return Response.json(await outcome);
    } catch (error) {
      return Response.json({ error: String(error) }, { status: 400 });
    }
  },
};
