// @ts-check
// The tool waits for approval. The suspended call is kept in the tab's storage, so it survives a reload.
import init, { Assistant } from "./pkg/assistant.js";

/** @type {(id: string) => any} */
const element = (id) => document.getElementById(id);

/** @type {(user: string, city: string) => Promise<string>} */
const weather = async (_user, city) => `It is 4 degrees and raining in ${city}.`;

/** @type {(text: string, discarded: string) => void} */
function show(text, discarded) {
  const shown = element("answer").value;
  element("answer").value = shown.slice(0, shown.length - discarded.length) + text;
}

/** @type {(server: string, model: string, question: object) => Promise<void>} */
async function ask(server, model, question) {
  const stop = new AbortController();
  element("stop").onclick = () => stop.abort();
  element("answer").value = element("error").textContent = "";
  sessionStorage.removeItem("suspended");
  render(true);
  try {
    const assistant = new Assistant(server, model, weather);
    const { error, pending, conversation } =
      await assistant.ask({ user: "you", needsApproval: true, ...question }, show, stop.signal);
    if (pending.length > 0) {
      sessionStorage.setItem("suspended", JSON.stringify({ server, model, conversation, request: pending[0] }));
    } else {
      element("error").textContent = error;
    }
  } catch (error) {
    element("error").textContent = String(error);
  }
  render(false);
}

/** @type {(isBusy: boolean) => void} */
function render(isBusy) {
  element("ask").disabled = isBusy;
  element("stop").disabled = !isBusy;
  const suspended = JSON.parse(sessionStorage.getItem("suspended") ?? "null");
  element("request").hidden = !suspended;
  if (!suspended) return;
  const { server, model, conversation, request } = suspended;
  element("tool").textContent = `${request.tool}(${request.arguments})`;
  element("approve").onclick = () => ask(server, model, { conversation, approve: request.id });
}

await init();
element("form").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  ask(element("server").value, element("model").value, { message: element("message").value });
};
render(false);
