// All text reaches the page as `textContent` or a text node, so none of it can become markup.

/**
 * @typedef {object} CallEvent
 * @property {string} type
 * @property {string} [text]
 * @property {string} [name]
 * @property {string} [arguments]
 * @property {{text: string}} [content]
 * @property {boolean} [is_error]
 * @property {string} [status]
 * @property {?string} [error]
 * @property {string[]} [undelivered]
 */

class Panel {
  /** @type {?string} The running call's path. */
  call = null;
  /** @type {?HTMLElement} The reply that is streaming. */
  reply = null;

  /** @param {string} token */
  constructor(token) {
    this.root = document.querySelector("template").content.firstElementChild.cloneNode(true);
    document.querySelector("main").append(this.root);
    /** @type {(action: () => Promise<unknown>) => Promise<unknown>} */
    const attempt = (action) => action().catch((error) => this.add("error", error.message));
    this.part("form").onsubmit = (event) => {
      event.preventDefault();
      attempt(() => (this.call ? this.post(`${this.call}/steer`) : this.send()));
    };
    this.part(".cancel").onclick = () => attempt(() => this.request(`${this.call}/cancel`, {}));
    this.part(".token").onchange = () => {
      this.part(".log").replaceChildren();
      this.part("h2").textContent = "Enter a token";
      attempt(() => this.count());
    };
    this.part(".token").value = token;
    this.count().catch(() => (this.part("h2").textContent = "Enter a token"));
  }

  /** @param {string} selector @returns {HTMLInputElement} */
  part(selector) {
    return this.root.querySelector(selector);
  }

  /** @param {string} path @param {object} [body] @returns {Promise<Response>} */
  async request(path, body) {
    const authorization = `Bearer ${this.part(".token").value}`;
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { authorization, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(await response.text());
    return response;
  }

  /** Posts what is typed, and puts it back if that fails.
   * @param {string} path @returns {Promise<string>} The call's id. */
  async post(path) {
    const message = this.part(".message").value;
    this.part(".message").value = "";
    this.part(".send").disabled = true;
    // Before the request, since the events that answer it can overtake its response.
    const line = this.add("user", message);
    try {
      const response = await this.request(path, { session: this.part(".session").value, message });
      return (await response.json()).id;
    } catch (error) {
      line.remove();
      this.giveBack([message]);
      throw error;
    } finally {
      this.part(".send").disabled = false;
    }
  }

  /** @param {string[]} messages */
  giveBack(messages) {
    this.part(".message").value = [...messages, this.part(".message").value].join(" ").trim();
  }

  async send() {
    const id = await this.post("calls");
    this.setCall(`calls/${id}`, "running");
    let status = "disconnected";
    try {
      for await (const event of events(await this.request(`${this.call}/events`))) {
        this.show(event);
        status = event.status ?? status;
      }
    } finally {
      this.setCall(null, status);
    }
  }

  /** @param {?string} call @param {string} status */
  setCall(call, status) {
    [this.call, this.reply] = [call, null];
    this.part(".status").textContent = status;
    this.part(".send").textContent = call ? "Steer" : "Send";
    this.part(".cancel").disabled = !call;
    this.part(".token").disabled = this.part(".session").disabled = Boolean(call);
  }

  async count() {
    const { name, metrics } = await (await this.request("tenant")).json();
    this.part("h2").textContent = name;
    this.part(".llm-calls").textContent = metrics.llm_calls;
    this.part(".tool-calls").textContent = metrics.tool_calls;
    this.part(".tokens").textContent = metrics.input_tokens + metrics.output_tokens;
  }

  /** @param {CallEvent} event */
  show(event) {
    // A counter that is late is no reason to drop the stream.
    const isStep = ["model_reply", "tool_result", "end"].includes(event.type);
    if (isStep || (event.type === "text" && !this.reply)) this.count().catch(() => {});
    if (event.type === "text") {
      this.reply ??= this.add("reply", "");
      this.reply.append(event.text);
      this.part(".log").scrollTop = this.part(".log").scrollHeight;
    } else if (event.type === "discard" || event.type === "model_reply") {
      this.reply?.classList.toggle("discarded", event.type === "discard");
      this.reply = null;
    } else if (event.type === "tool_call") {
      this.add("tool", `${event.name} ${event.arguments}`);
    } else if (event.type === "tool_result") {
      this.add(event.is_error ? "error" : "tool", `${event.name} \u2192 ${event.content.text}`);
    } else if (event.type === "delivered") {
      this.add("note", "steered");
    } else if (event.type === "end") {
      if (event.status === "cancelled") this.add("note", "cancelled");
      if (event.status === "failed") this.add("error", `failed: ${event.error}`);
      this.giveBack(event.undelivered);
    }
  }

  /** @param {string} kind @param {string} text @returns {HTMLElement} */
  add(kind, text) {
    const line = Object.assign(document.createElement("p"), { className: kind, textContent: text });
    this.part(".log").append(line);
    this.part(".log").scrollTop = this.part(".log").scrollHeight;
    return line;
  }
}

/** `EventSource` cannot send a token, so this reads the stream itself.
 * @param {Response} response @returns {AsyncGenerator<CallEvent>} */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

new Panel("demo-alice");
new Panel("demo-bob");
