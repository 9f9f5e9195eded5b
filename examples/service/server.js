// Requests to the service, on whichever replica they land.

const RETRY_PAUSES_MS = [100, 400, 1500];

/** A request that the server has answered with an error. Its message is a sentence for the user. */
export class Refused extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(status === 401 ? "This token is not known. Enter a tenant's token above." : message);
    this.status = status;
  }
}

/** @param {string} token @param {string} path @param {{body?: object, signal?: AbortSignal}} [options]
 * @returns {Promise<Response>} */
export async function request(token, path, { body, signal } = {}) {
  // A header cannot hold other characters, and no token has them.
  const headers = { authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}`, "content-type": "application/json" };
  // Without `no-store` a browser makes a request wait for another tab's stream from the same address.
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal, cache: "no-store" });
  if (response.status === 502 || response.status === 504) throw new Error("a proxy has lost the server");
  if (!response.ok) throw new Refused(response.status, await response.text());
  return response;
}

/** Posts something that is safe to repeat, and repeats it if its replica dies or is shutting down.
 * @param {string} token @param {string} path @param {object} body @returns {Promise<Response>} */
export async function post(token, path, body) {
  for (const pause of RETRY_PAUSES_MS) {
    try {
      return await request(token, path, { body });
    } catch (error) {
      if (!isPassing(error)) throw error;
      await sleep(pause);
    }
  }
  return request(token, path, { body });
}

/** @param {Error} error @returns {boolean} Whether another try may succeed. */
export function isPassing(error) {
  return !(error instanceof Refused) || error.status === 503;
}

/** @param {Error} error @returns {string} */
export function explain(error) {
  return error instanceof Refused ? error.message : "The server cannot be reached. Check that it is running.";
}

/** @param {number} milliseconds @returns {Promise<void>} */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** `EventSource` cannot post or send a token, so this reads the stream itself.
 * @param {Response} response @param {AbortSignal} signal
 * @returns {AsyncGenerator<object[]>} The chunks, as many as have come. */
export async function* chunks(response, signal) {
  const reader = response.body.pipeThrough(new TextDecoderStream(), { signal }).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    signal.throwIfAborted();
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: {")).map((line) => JSON.parse(line.slice(6)));
  }
}

/** `crypto.randomUUID` exists only on HTTPS and on loopback. @returns {string} */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(3)), (word) => word.toString(36)).join("");
}

/** Over HTTP/1.1 a browser opens six connections to a server, for all its tabs together. If streams took
 * them all, Stop would hang. So a tab gives up its stream once so many others have opened one after it. */
const MAX_STREAMS = 4;
const [tabs, thisTab] = [new BroadcastChannel("streams"), newId()];

/** Tells the other tabs that this one has a stream, until `signal` is aborted.
 * @param {AbortSignal} signal @param {() => void} giveUp */
export function claimStream(signal, giveUp) {
  const later = new Set();
  tabs.addEventListener("message", ({ data }) => later.add(data).size >= MAX_STREAMS && giveUp(), { signal });
  tabs.postMessage(thisTab);
}
