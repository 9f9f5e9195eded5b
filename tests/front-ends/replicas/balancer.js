// A load balancer with no stickiness: each request goes to the next replica.

import { once } from "node:events";
import { request } from "node:http";
import { Readable } from "node:stream";

/** If a replica fails before its response, or answers 503, the request goes to the next, up to so many. */
const TRIES = 6;

/** Gives a `fetch` that sends `/TOKEN/PATH` to a replica as `/PATH`, since the clients under test send no token.
 *
 * Each request has a connection of its own, so that none can wait behind a stream.
 * @param {string[]} replicas Their URLs, which may change.
 * @returns {(url: string, init?: RequestInit) => Promise<Response>} */
export function balance(replicas) {
  let turn = 0;
  return async (url, { method, headers, body, signal } = {}) => {
    const [, token, path] = /^\/([^/]+)(.*)/.exec(url);
    headers = { ...Object.fromEntries(new Headers(headers)), authorization: `Bearer ${token}` };
    const first = turn++;
    for (let tries = 1; tries <= TRIES; tries++) {
      const sent = request(replicas[(first + tries) % replicas.length] + path, { method, headers, signal, agent: false });
      const [response] = await once(sent.on("error", () => {}).end(body), "response").catch(() => []);
      signal?.throwIfAborted();
      const status = response?.statusCode;
      if (response && status !== 204 && (status !== 503 || tries === TRIES)) {
        return new Response(Readable.toWeb(response), { status, headers: response.headers });
      }
      sent.destroy();
      if (status === 204) return new Response(null, { status });
    }
    return new Response("No replica has answered.", { status: 502 });
  };
}
