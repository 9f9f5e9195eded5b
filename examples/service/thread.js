// One conversation, kept in step with the server in the AI SDK's protocol. It knows nothing of the page.
//
// The server's history is the truth, and a stream only shows the last turn sooner. So after anything
// unexpected, such as a deploy or another tab's click, it is enough to look again.

import { chunks, claimStream, explain, isPassing, newId, post, request, sleep } from "./server.js";

/**
 * @typedef {{type: string, [member: string]: any}} Part
 * @typedef {{id: string, role: string, parts: Part[], metadata?: {ending?: {kind: string, message: string}}}} Message
 * @typedef {{text: string, id: string, steer?: Steer}} Draft Its id makes it safe to post again.
 * @typedef {{text: string, turn: string, before: number}} Steer With how often its text was there before.
 */

const IDLE_PAUSE_MS = 1500;
const REJOIN_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 5000;

/** @param {Message | Part} message @returns {string} */
export function textOf({ parts }) {
  return parts.map((part) => part.text ?? `[${part.type}]`).join(" ");
}

export class Thread {
  /** @type {Message[]} */
  messages = [];
  /** @type {number | undefined} Where the page before `messages` is, if there is one. */
  before;
  /** @type {Map<string, {toolName: string, input: any}>} What waits for approval while the call still runs. */
  requests = new Map();
  /** @type {Draft} What is in the box. It stays there until the server has stored it. */
  draft;
  /** @type {Steer[]} Steering that the server has accepted and the model has not seen. */
  steers;
  isRunning = false;
  isPosting = false;
  /** What went wrong with the user's last action, what is wrong with the connection, and what the stream has said. */
  failure = "";
  trouble = "";
  notice = "";
  #connection = new AbortController();
  #mayStream = true;
  #isClosed = false;
  /** @type {Message | undefined} The reply that the stream is writing. */
  #reply;

  /** @param {string} token @param {string} id @param {() => void} onChange */
  constructor(token, id, onChange) {
    Object.assign(this, { token, id, onChange, path: encodeURIComponent(id) });
    const { draft = { text: "", id: newId() }, steers = [] } = JSON.parse(localStorage.getItem(`chat ${id}`)) ?? {};
    Object.assign(this, { draft, steers });
    this.#follow();
  }

  close() {
    Object.assign(this, { onChange: () => {} }).#isClosed = true;
    this.#connection.abort();
  }

  /** Looks at once, for a tab that the user has come back to. */
  wake() {
    if (!this.isRunning || !this.#mayStream) this.#follow();
  }

  /** @returns {Message | undefined} The message that the last turn answers. */
  get turn() {
    return this.messages.findLast((message) => message.role === "user");
  }

  /** @param {string} text */
  type(text) {
    this.draft = { text, id: newId() };
    this.#save();
  }

  /** Sends the draft, or steers the running answer with it. */
  send() {
    const draft = this.draft;
    if (!draft.text.trim()) return;
    return this.#act(async () => {
      const isSteered = (this.isRunning || draft.steer) && (await this.#steer(draft));
      const message = { id: draft.id, role: "user", parts: [{ type: "text", text: draft.text }] };
      const response = isSteered ? undefined : await this.#command({ message });
      // The user may have typed on meanwhile.
      if (this.draft.text.startsWith(draft.text)) this.type(this.draft.text.slice(draft.text.length).trimStart());
      if (response && !this.messages.some(({ id }) => id === message.id)) this.messages.push(message);
      if (response || !this.isRunning) this.#follow(response);
    });
  }

  /** @param {string} id @param {boolean} approved */
  answer(id, approved) {
    const parts = [{ state: "approval-responded", approval: { id, approved } }];
    const message = { id: `${this.turn.id}-reply`, role: "assistant", parts };
    return this.#act(async () => void this.#follow(await this.#command({ message })));
  }

  /** Has the server go on with the last turn. It keeps what the turn's tools have done, so no refund is paid twice. */
  retry() {
    const body = { message: this.turn, trigger: "regenerate-message" };
    return this.#act(async () => void this.#follow(await this.#command(body)));
  }

  /** It names the turn, since another tab may have begun the next. */
  async stop() {
    const path = `chats/${this.path}/cancel/${encodeURIComponent(this.turn.id)}`;
    await post(this.token, path, {}).catch((error) => this.#fail(error.status === 409 ? "" : explain(error)));
    this.wake();
  }

  async loadEarlier() {
    const before = this.before;
    try {
      const page = await (await request(this.token, `ai-sdk/${this.path}/turns/${before}`)).json();
      if (this.before !== before) return;
      Object.assign(this, { messages: [...page.messages, ...this.messages], before: page.before }).onChange();
    } catch (error) {
      this.#fail(explain(error));
    }
  }

  /** Does one thing at a time, so that a double click does it once. @param {() => Promise<void>} action */
  async #act(action) {
    if (this.isPosting) return;
    Object.assign(this, { isPosting: true, failure: "", notice: "" }).onChange();
    try {
      await action();
    } catch (error) {
      this.failure = error.status === 409 ? "This conversation had changed elsewhere. It is up to date again." : explain(error);
      this.wake();
    }
    Object.assign(this, { isPosting: false }).onChange();
  }

  /** @param {string} failure */
  #fail(failure) {
    Object.assign(this, { failure }).onChange();
  }

  /** @param {object} body @returns {Promise<Response>} */
  #command(body) {
    return post(this.token, "ai-sdk", { id: this.id, ...body });
  }

  /** @param {Draft} draft @returns {Promise<boolean>} False if the answer has ended. */
  async #steer(draft) {
    const steer = { text: draft.text, turn: this.turn?.id };
    steer.before = this.#count(steer) + this.steers.filter(({ text }) => text === steer.text).length;
    // If no response comes it may still have arrived, so the next try must be steering too.
    draft.steer ??= steer;
    this.#save();
    try {
      await post(this.token, `chats/${this.path}/steer`, { message: draft.text, id: draft.id });
    } catch (error) {
      if (error.status !== 409) throw error;
      delete draft.steer;
      return false;
    }
    this.steers.push(draft.steer);
    this.#dropDelivered();
    this.#save();
    return true;
  }

  /** @param {{text: string, turn: string}} steer @returns {number} How often its text has entered since its turn began. */
  #count({ text, turn }) {
    const since = this.messages.slice(Math.max(0, this.messages.findIndex(({ id }) => id === turn)));
    return since.flatMap(({ parts }) => parts).filter((it) => it.type === "steering-message" && textOf(it) === text).length;
  }

  #dropDelivered() {
    const left = this.steers.filter((steer) => this.#count(steer) <= steer.before);
    if (left.length < this.steers.length) Object.assign(this, { steers: left }).#save();
  }

  #save() {
    const { id, draft, steers } = this;
    try {
      if (!draft.text && steers.length === 0) localStorage.removeItem(`chat ${id}`);
      else localStorage.setItem(`chat ${id}`, JSON.stringify({ draft, steers }));
    } catch {
      this.#fail("This browser has no room to keep your draft. It lasts until you leave this conversation.");
    }
  }

  /** Keeps up with the server until it is called again.
   * @param {Response} [posted] A stream that is open already. @param {boolean} [mayStream] */
  async #follow(posted, mayStream = true) {
    if (this.#isClosed) return posted?.body.cancel();
    this.#connection.abort();
    const { signal } = (this.#connection = new AbortController());
    this.#mayStream = mayStream;
    if (posted) this.isRunning = true;
    for (let failures = 0; !signal.aborted; posted = undefined) {
      let pause;
      try {
        pause = (await this.#look(posted, signal)) ? REJOIN_PAUSE_MS : IDLE_PAUSE_MS;
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        // One failure is what a deploy looks like, and the next look lands on another replica.
        if (failures > 0 || !isPassing(error)) this.trouble = explain(error);
        this.onChange();
        if (!isPassing(error)) return;
        pause = Math.min(REJOIN_PAUSE_MS * 2 ** failures++, LONGEST_PAUSE_MS);
      }
      await sleep(pause);
      // `wake` starts it again.
      if (document.hidden && !this.isRunning) return;
    }
  }

  /** Loads the history, and reads the running turn to its end.
   * @param {Response | undefined} posted @param {AbortSignal} outer @returns {Promise<boolean>} Whether to look again soon. */
  async #look(posted, outer) {
    const done = new AbortController();
    const signal = AbortSignal.any([outer, done.signal]);
    try {
      const response = posted ?? (await request(this.token, `ai-sdk/${this.path}/stream`, { signal }));
      const isRunning = response.status !== 204;
      const streams = isRunning && this.#mayStream;
      if (streams) claimStream(signal, () => this.#follow(undefined, false));
      else await response.body?.cancel();
      if (!posted) await this.#load(isRunning, signal);
      if (!isRunning) this.#mayStream = true;
      if (!streams) return false;
      this.trouble = "";
      let isStranded = false;
      for await (const batch of chunks(response, signal)) {
        batch.forEach((chunk) => this.#apply(chunk));
        isStranded ||= batch.some(({ type, data }) => type === "data-turn" && data.ending?.kind === "interrupted");
        this.#dropDelivered();
        this.onChange();
      }
      // No replica has taken the call up, so the user is offered "Try again".
      if (isStranded) await this.#load(false, signal);
      return !isStranded;
    } finally {
      done.abort();
    }
  }

  /** @param {boolean} isRunning @param {AbortSignal} signal */
  async #load(isRunning, signal) {
    const page = await (await request(this.token, `ai-sdk/${this.path}/turns`, { signal })).json();
    signal.throwIfAborted();
    const earlier = this.messages.findIndex(({ id }) => id === page.messages[0]?.id);
    if (earlier <= 0) this.before = page.before;
    Object.assign(this, { isRunning, trouble: "", messages: [...this.messages.slice(0, Math.max(earlier, 0)), ...page.messages] });
    // The history has only finished steps, so the text that has streamed stays until a stream replaces it.
    const stored = this.messages.find(({ id }) => id === this.#reply?.id)?.parts ?? [];
    if (!isRunning) [this.#reply, this.notice] = [undefined, ""];
    else if (this.#reply?.parts.length > stored.length) this.#show(this.#reply);
    this.requests.clear();

    // A message whose response was lost may have arrived all the same.
    if (!this.isPosting && this.messages.some(({ id }) => id === this.draft.id)) Object.assign(this, { failure: "" }).type("");
    this.#dropDelivered();
    const waits = this.messages.at(-1)?.parts.some((part) => part.state === "approval-requested");
    if (!isRunning && !waits && this.steers.length > 0) {
      this.type([...this.steers.splice(0), this.draft].map(({ text }) => text).join("\n").trimEnd());
      this.failure = "The answer ended before it took your message, so that is back in the box.";
    }
    this.onChange();
  }

  /** Puts a reply after its message. @param {Message} reply */
  #show(reply) {
    const messages = this.messages.filter(({ id }) => id !== reply.id);
    const turn = messages.findIndex(({ id }) => `${id}-reply` === reply.id);
    if (turn >= 0) this.messages = messages.toSpliced(turn + 1, 0, reply);
  }

  /** @param {any} chunk */
  #apply({ type, ...chunk }) {
    const parts = this.#reply?.parts;
    const tool = () => parts.findLast((part) => part.toolCallId === chunk.toolCallId);
    if (type === "start") {
      this.#show((this.#reply = { id: chunk.messageId, role: "assistant", parts: [] }));
    } else if (type === "start-step") {
      parts.push({ type: "step-start" });
    } else if (type === "reset-step") {
      parts.length = parts.findLastIndex((part) => part.type === "step-start") + 1;
    } else if (type === "text-start" || type === "reasoning-start") {
      parts.push({ type: type.split("-")[0], text: "" });
    } else if (type === "text-delta" || type === "reasoning-delta") {
      parts.findLast((part) => `${part.type}-delta` === type).text += chunk.delta;
    } else if (type === "steering-message") {
      parts.push({ type, ...chunk });
    } else if (type === "tool-input-start") {
      parts.push({ type: `tool-${chunk.toolName}`, toolCallId: chunk.toolCallId });
    } else if (type === "tool-input-available") {
      tool().input = chunk.input;
    } else if (type === "tool-output-available" || type === "tool-output-error") {
      Object.assign(tool(), { state: type.slice(5), preliminary: false, ...chunk });
    } else if (type === "data-request") {
      if (chunk.data.ended) this.requests.delete(chunk.data.id);
      else this.requests.set(chunk.data.id, chunk.data);
    } else if (type === "data-notice" && ["retry", "left_out", "refused"].includes(chunk.data.kind)) {
      this.notice = chunk.data.message;
    }
  }
}
