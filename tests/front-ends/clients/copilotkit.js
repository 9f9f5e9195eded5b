import { HttpAgent } from "@ag-ui/client";

export class ChatAgent extends HttpAgent {
  // CopilotKit calls this to load a thread. A run with no messages only watches.
  connect(input) {
    this.abortController = new AbortController();
    return this.run({ ...input, messages: [] });
  }

  // Closing the connection does not stop the call.
  abortRun() {
    if (this.isRunning) fetch(`${this.url}/${this.threadId}/cancel`, { method: "POST", headers: this.headers });
    super.abortRun();
  }
}
