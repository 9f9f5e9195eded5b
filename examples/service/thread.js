// One conversation, kept in step with the server over AG-UI. It knows nothing of the page.

/**
 * @typedef {{id: string, function: {name: string, arguments: string}}} ToolCall
 * @typedef {{id: string, role: string, content?: any, toolCalls?: ToolCall[], error?: string}} Message
 * @typedef {{id: string, toolCallId: string}} Interrupt
 */

const LONGEST_PAUSE_MS = 5000;

/** A request that the server has answered with an error. Its message is a sentence for the user. */
class Refused extends Error {}

/** @param {string} token @param {string} path @param {object} [body] @param {AbortSignal} [signal]
 * @returns {Promise<Response>} */
export async function request(token, path, body, signal) {
  // A header cannot hold other characters, and no token has them.
  const headers = { authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}`, "content-type": "application/json" };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.status === 401) throw new Refused("This token is not known. Enter a tenant's token above.");
  if (response.status === 502 || response.status === 504) throw new Error("a proxy has lost the server");
  if (!response.ok) throw new Refused(await response.text());
  return response;
}

/** @param {Error} error @returns {string} */
function explain(error) {
  return error instanceof Refused ? error.message : "The server cannot be reached. Check that it is running.";
}

/** `crypto.randomUUID` exists only on HTTPS and on loopback. @returns {string} */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(3)), (word) => word.toString(36)).join("");
}

export class Thread {
  /** @type {Message[]} */
  messages = [];
  /** @type {Interrupt[]} */
  approvals = [];
  /** @type {{text: string, before: number}[]} Steering, each with how often its text was there before. */
  steers = [];
  isRunning = false;
  /** @type {{text: string, isError?: boolean, code?: string}} */
  status = { text: "" };
  #connection = new AbortController();

  /** @param {string} token @param {string} id @param {() => void} onChange */
  constructor(token, id, onChange) {
    Object.assign(this, { token, id, onChange, path: encodeURIComponent(id) });
    this.#stream();
  }

  close() {
    this.onChange = () => {};
    this.#connection.abort();
  }

  /** Sends a message, or steers the running answer with it.
   * @param {string} text @returns {Promise<boolean>} Whether the server has taken it. */
  async send(text) {
    if (this.isRunning) {
      const steer = { text, before: this.#count(text) + this.undelivered().filter((it) => it.text === text).length };
      const isTaken = await this.#post("steer", { message: text });
      if (isTaken) this.steers.push(steer);
      this.onChange();
      return isTaken;
    }
    const id = newId();
    this.messages.push({ id, role: "user", content: text });
    if (!(await this.#stream({}))) this.messages = this.messages.filter((message) => message.id !== id);
    this.onChange();
    return this.messages.some((message) => message.id === id);
  }

  /** @param {Interrupt} approval @param {boolean} approved */
  answer({ id }, approved) {
    this.#stream({ resume: [{ interruptId: id, status: "resolved", payload: { approved } }] });
  }

  /** Has the server go on with the last turn. What its tools have done stays. */
  retry() {
    const last = this.messages.findLastIndex((message) => message.role === "user");
    if (this.status.code !== "interrupted") this.messages.length = last + 1;
    this.#stream({});
  }

  cancel() {
    this.#post("cancel", {});
  }

  /** The steering messages that are not in the conversation. @returns {{text: string}[]} */
  undelivered() {
    return this.steers.filter(({ text, before }) => this.#count(text) <= before);
  }

  /** @param {string} text @returns {number} */
  #count(text) {
    return this.messages.filter((message) => message.role === "user" && message.content === text).length;
  }

  /** @param {string} action @param {object} body @returns {Promise<boolean>} */
  async #post(action, body) {
    try {
      await request(this.token, `chats/${this.path}/${action}`, body);
      return true;
    } catch (error) {
      this.status = { text: explain(error), isError: true };
      this.onChange();
      return false;
    }
  }

  /** Posts a run, or with no `input` only watches, and rejoins until it has seen the end.
   * @param {object} [input] @returns {Promise<boolean>} False if the server refused. */
  async #stream(input) {
    this.#connection.abort();
    const { signal } = (this.#connection = new AbortController());
    let body = input && { threadId: this.id, runId: newId(), messages: this.messages, ...input };
    const approvals = this.approvals;
    if (body) Object.assign(this, { isRunning: true, approvals: [], steers: [], status: { text: "" } });
    for (let pause = 250; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
      try {
        const response = request(this.token, body ? "ag-ui" : `ag-ui/${this.path}/stream`, body, signal);
        if (body) this.onChange();
        for await (const batch of events(await response)) {
          signal.throwIfAborted();
          batch.forEach((event) => this.#apply(event));
          this.onChange();
          if (batch.length > 0 && !this.isRunning) return true;
        }
        throw new Error("the stream has no end");
      } catch (error) {
        if (signal.aborted) break;
        this.status = { text: explain(error), isError: true };
        if (error instanceof Refused) Object.assign(this, { isRunning: false, approvals });
        else this.status.text += " Reconnecting\u2026";
        this.onChange();
        if (error instanceof Refused) return false;
      }
      body = undefined;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
    return true;
  }

  /** @param {any} event */
  #apply(event) {
    /** @type {(id: string, role: string) => Message} */
    const message = (id, role) =>
      this.messages.find((it) => it.id === id) ?? this.messages[this.messages.push({ id, role }) - 1];
    if (event.type === "RUN_STARTED") {
      Object.assign(this, { isRunning: true, approvals: [], status: { text: "" } });
    } else if (event.type === "MESSAGES_SNAPSHOT") {
      this.messages = event.messages;
    } else if (event.type === "TEXT_MESSAGE_CONTENT" || event.type === "REASONING_MESSAGE_CONTENT") {
      const growing = message(event.messageId, event.type.startsWith("TEXT") ? "assistant" : "reasoning");
      growing.content = (growing.content ?? "") + event.delta;
    } else if (event.type === "TOOL_CALL_START") {
      const call = { id: event.toolCallId, type: "function", function: { name: event.toolCallName, arguments: "" } };
      (message(event.parentMessageId, "assistant").toolCalls ??= []).push(call);
    } else if (event.type === "TOOL_CALL_ARGS") {
      this.toolCall(event.toolCallId).function.arguments += event.delta;
    } else if (event.type === "TOOL_CALL_RESULT") {
      Object.assign(message(event.messageId, "tool"), { toolCallId: event.toolCallId, content: event.content });
    } else if (event.type === "CUSTOM" && event.name === "notice" && event.value.kind !== "undelivered") {
      this.status = { text: event.value.message, code: event.value.kind };
    } else if (event.type === "RUN_ERROR") {
      Object.assign(this, { isRunning: false, status: { text: event.message, isError: true, code: event.code } });
    } else if (event.type === "RUN_FINISHED") {
      Object.assign(this, { isRunning: false, approvals: event.outcome.interrupts ?? [] });
      if (event.outcome.type === "cancelled") this.status = { text: "Stopped.", code: "stopped" };
      if (this.status.code === "retry") this.status = { text: "The model's first try failed. This is a later one." };
    }
    if (this.status.code === "waiting" && event.type !== "CUSTOM") this.status = { text: "" };
  }

  /** @param {string} id @returns {ToolCall} */
  toolCall(id) {
    return this.messages.flatMap((message) => message.toolCalls ?? []).find((call) => call.id === id);
  }
}

/** `EventSource` cannot post or send a token, so this reads the stream itself.
 * @param {Response} response @returns {AsyncGenerator<object[]>} The events, as many as have come. */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}
