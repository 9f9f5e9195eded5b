// Starts the programs under test, and waits for what they do.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

/** Only a test that would otherwise hang waits this long. */
export const PATIENCE = Number(process.env.PATIENCE_MS ?? 90_000);

export const directory = mkdtempSync(join(tmpdir(), "invocant-"));
const running = new Set();
process.on("exit", () => {
  running.forEach((child) => child.kill("SIGKILL"));
  rmSync(directory, { recursive: true, force: true });
});

/** Starts an example, and gives its address, its output and a way to kill it. */
export async function start(name, args, env = {}) {
  const child = spawn(join(process.env.EXAMPLES, name), args, { env });
  running.add(child);
  const exited = once(child, "close");
  let output = "";
  for (const pipe of [child.stdout, child.stderr]) pipe.on("data", (text) => (output += text));
  const address = () => /listening on (\S+)\n/.exec(output)?.[1];
  await until(() => address() || child.exitCode !== null, () => output);
  if (!address()) throw new Error(`${name} did not start: ${output}`);
  return { url: address(), output: () => output, kill: (signal = "SIGKILL") => (child.kill(signal), exited) };
}

/** Waits until `holds()` is true. */
export async function until(holds, describe = () => holds) {
  for (const deadline = Date.now() + PATIENCE; !(await holds()); await setTimeout(5)) {
    if (Date.now() > deadline) throw new Error(`it never happened: ${describe()}`);
  }
}
