import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { AGENT, MODULES, project } from "./support.js";

/** acpx keeps its sessions under the home directory, so it gets one of its own. */
function acpx({ root, cwd, database }, ...rest) {
  const args = [join(MODULES, ".bin/acpx"), "--agent", `"${AGENT}" "${database}"`, "--cwd", cwd, ...rest];
  return spawnSync(process.execPath, args, { env: { PATH: process.env.PATH, HOME: root }, encoding: "utf8" });
}

test("acpx denies and approves a write", (t) => {
  const place = project(t);
  const script = JSON.stringify([{ tools: [["write_file", { path: "a.txt", content: "new\n" }]] }, { say: "Done." }]);
  for (const [policy, isWritten] of [["--deny-all", false], ["--approve-all", true]]) {
    const { stdout, stderr } = acpx(place, policy, "exec", script);
    assert.match(stdout, /write_file a\.txt[^]*Done\.[^]*end_turn/, stderr);
    assert.equal(existsSync(join(place.cwd, "a.txt")), isWritten);
  }
});

test("acpx keeps a conversation across its runs", (t) => {
  const place = project(t);
  const run = (...args) => {
    const { status, stdout, stderr } = acpx(place, "--ttl", "60", ...args);
    assert.equal(status, 0, stdout + stderr);
    return stdout;
  };
  run("sessions", "new");
  try {
    run("prompt", "I am Ada.");
    assert.match(run("prompt", "Who am I?"), /I am Ada\./);
  } finally {
    // This ends the process that acpx keeps between its runs.
    run("sessions", "close");
  }
});
