// The two real clients behind one interface, so that a promise is tested once for both.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";

import { HttpAgent } from "@ag-ui/client";
import { MessageSchema } from "@ag-ui/core/schemas";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovals,
  lastAssistantMessageIsCompleteWithToolCalls as hasResults,
  validateUIMessages,
} from "ai";

import { until } from "./process.js";

class Client {
  notices = [];
  /** The requests that have come while a call ran, and what the last stream said of its turn. */
  requests = [];
  turn = null;
  error = null;
  /** The bodies that it has posted. */
  posted = [];
  fetch = (url, init) => {
    if (init.body) this.posted.push(init.body);
    return fetch(url, init);
  };

  constructor(server, path, id = randomUUID()) {
    Object.assign(this, { id, api: `${server.url}/${path}` });
  }

  aside(name, value) {
    if (name === "notice") this.notices.push(value);
    if (name === "request" && !value.ended) this.requests.push(value);
    if (name === "turn") this.turn = value;
  }

  async get(route) {
    return (await fetch(`${this.api}/${this.id}/${route}`)).json();
  }

  async post(route, body) {
    return (await fetch(`${this.api}/${this.id}/${route}`, { method: "POST", body })).json();
  }

  /** Waits until the last thing shown is `line`. */
  shows(line) {
    return until(() => this.shown().at(-1) === line, () => `${line} in ${this.shown().join(" | ")} (${this.error})`);
  }

  /** Checks what is shown, and that a page which loads the history shows the same. */
  async expect(...lines) {
    assert.deepEqual([this.error, ...this.shown()], [null, ...lines]);
    const history = await this.get("messages");
    await this.validate(history);
    await this.validate(this.messages);
    assert.deepEqual(this.shown(history), lines);
    // In AG-UI a message that was sent anew has a suffix, and a browser names its own results.
    const spoken = (messages) => messages.filter((it) => ["user", "assistant"].includes(it.role));
    const ids = (messages) => spoken(messages).map((it) => it.id.split("~")[0]);
    assert.deepEqual(ids(history), ids(this.messages));
  }
}

/** What `useChat` keeps, without React. */
class Chat extends AbstractChat {
  constructor(options) {
    const state = {
      status: "ready",
      messages: [],
      snapshot: structuredClone,
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    };
    super({ ...options, state });
  }
}

export class AiSdk extends Client {
  /** The calls that the browser was asked to run. */
  asked = [];

  constructor(server, id) {
    super(server, "ai-sdk", id);
    this.chat = new Chat({
      id: this.id,
      transport: new DefaultChatTransport({ api: this.api, fetch: this.fetch }),
      sendAutomaticallyWhen: (chat) => hasApprovals(chat) || hasResults(chat),
      onToolCall: ({ toolCall }) => void this.asked.push(toolCall.toolCallId),
      onData: ({ type, data }) => this.aside(type.slice(5), data),
      onError: (error) => (this.error = error.message),
      onFinish: () => this.ends++,
    });
    this.ends = 0;
  }

  get messages() {
    return this.chat.messages;
  }

  set messages(messages) {
    this.chat.messages = messages;
  }

  validate = (messages) => validateUIMessages({ messages });
  send = (text, files) => this.chat.sendMessage({ text, files: files?.map((file) => ({ type: "file", ...file })) });
  edit = (index, text) => this.chat.sendMessage({ text, messageId: this.user(index).id });
  regenerate = (index) => this.chat.regenerate(index === undefined ? {} : { messageId: this.user(index).id });
  resume = () => this.chat.resumeStream();
  goOn = () => this.chat.sendMessage();
  disconnect = () => this.chat.stop();
  user = (index) => this.messages.filter((message) => message.role === "user")[index];
  parts = () => this.messages.flatMap((message) => message.parts);
  sources = () => this.parts().filter((part) => part.type === "source-url").map(({ url, title }) => ({ url, title }));

  approvals() {
    const waiting = this.parts().filter((part) => part.state === "approval-requested");
    return waiting.map(({ approval }) => ({ id: approval.id, reason: approval.requestReason }));
  }

  /** Answers all that waits. The client then posts by itself. */
  async answer({ approved, reason, output }) {
    const ends = this.ends;
    for (const { id } of this.approvals()) await this.chat.addToolApprovalResponse({ id, approved, reason });
    for (const toolCallId of this.asked.splice(0)) await this.chat.addToolOutput({ toolCallId, output });
    await until(() => this.ends > ends);
  }

  /** Answers beside the stream that is open. */
  answerLive(id) {
    const parts = [{ state: "approval-responded", approval: { id, approved: true } }];
    return { id: this.id, message: { id: this.messages.at(-1).id, role: "assistant", parts } };
  }

  /** The progress that has come after a tool's result. */
  lateProgress = () => this.parts().find((part) => part.toolMetadata?.progress)?.toolMetadata.progress;

  shown(messages = this.messages) {
    const line = (role, part) => {
      if (part.type === "text") return `${role}: ${part.text}`;
      if (part.type === "reasoning") return `reasoning: ${part.text}`;
      if (part.type === "file") return `file: ${part.mediaType}`;
      if (part.type === "steering-message") return `user: ${part.parts[0].text}`;
      if (!part.type.startsWith("tool-")) return [];
      const call = `${part.type.slice(5)} ${part.state === "input-streaming" ? part.rawInput : JSON.stringify(part.input)}`;
      if (part.preliminary) return `${call} at ${JSON.stringify(part.output.progress)}`;
      if (part.state === "output-denied") return `${call} failed: denied: ${part.approval.reason}`;
      if (part.state === "output-error") return `${call} failed: ${part.errorText}`;
      const output = typeof part.output === "string" ? part.output : JSON.stringify(part.output);
      return output ? `${call} gave ${output}` : call;
    };
    return messages.flatMap(({ role, parts }) => parts.flatMap((part) => line(role, part)));
  }
}

export class AgUi extends Client {
  asked = [];

  constructor(server, id) {
    super(server, "ag-ui", id);
    this.agent = new HttpAgent({ url: this.api, threadId: this.id, fetch: this.fetch });
    this.agent.subscribe({
      onCustomEvent: ({ event }) => this.aside(event.name, event.value),
      onRunErrorEvent: ({ event }) => void (this.error = event.message),
      onRunFinishedEvent: ({ pendingToolCallIds = [] }) => void (this.asked = pendingToolCallIds),
    });
  }

  get messages() {
    return this.agent.messages;
  }

  set messages(messages) {
    this.agent.setMessages(messages);
  }

  validate = (messages) => messages.forEach((message) => MessageSchema.parse(message));
  run = (options) => this.agent.runAgent(options).catch((error) => (this.error = error.message));
  goOn = () => this.run();
  user = (index) => this.messages.filter((message) => message.role === "user").at(index);
  approvals = () => this.agent.pendingInterrupts.map(({ id, message }) => ({ id, reason: message }));
  sources = () => this.messages.flatMap((message) => message.metadata?.sources ?? []);

  send(text, files) {
    const part = ({ mediaType, url, filename }) => ({
      type: mediaType.startsWith("image") ? "image" : "document",
      source: { type: url.startsWith("data:") ? "data" : "url", value: url.split(",").at(-1), mimeType: mediaType },
      ...(filename && { metadata: { filename } }),
    });
    const content = files ? [{ type: "text", text }, ...files.map(part)] : text;
    this.agent.addMessage({ id: randomUUID(), role: "user", content });
    // The client refuses to run while an interrupt has no answer.
    const resume = this.approvals().map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    return this.run({ resume });
  }

  edit(index, content) {
    const message = this.user(index);
    this.messages = [...this.messages.slice(0, this.messages.indexOf(message)), { ...message, content }];
    return this.run();
  }

  regenerate = (index = -1) => this.edit(index, this.user(index).content);

  /** A run with no messages only watches. */
  resume() {
    this.messages = [];
    return this.run();
  }

  async disconnect() {
    await this.agent.detachActiveRun();
    this.agent.abortRun();
  }

  answer({ output, ...payload }) {
    for (const toolCallId of this.asked.splice(0)) {
      this.agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content: output });
    }
    return this.run({ resume: this.approvals().map(({ id }) => ({ interruptId: id, status: "resolved", payload })) });
  }

  answerLive = (interruptId) => ({
    threadId: this.id,
    runId: randomUUID(),
    messages: [],
    resume: [{ interruptId, status: "resolved", payload: { approved: true } }],
  });

  lateProgress = () => this.messages.find((message) => message.content?.progress)?.content.progress;

  shown(messages = this.messages) {
    const call = ({ id, function: { name, arguments: input } }) => {
      const result = messages.find((message) => message.toolCallId === id);
      const progress = messages.find((message) => message.content?.toolCallId === id)?.content.progress;
      if (result) return `${name} ${input} ${result.metadata?.isError ? "failed:" : "gave"} ${result.content}`;
      return progress ? `${name} ${input} at ${JSON.stringify(progress)}` : `${name} ${input}`;
    };
    return messages.flatMap(({ role, content, toolCalls = [] }) => {
      if (role === "tool" || role === "activity") return [];
      if (Array.isArray(content)) {
        return [...content.slice(1).map(({ source }) => `file: ${source.mimeType}`), `user: ${content[0].text}`];
      }
      const isProviders = (it) => it.function.name === "web_search";
      const text = content ? [`${role}: ${content}`] : [];
      return [...toolCalls.filter(isProviders).map(call), ...text, ...toolCalls.filter((it) => !isProviders(it)).map(call)];
    });
  }
}
