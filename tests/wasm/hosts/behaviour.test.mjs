// Calls each test that `src/lib.rs` exports, in an instance of its own: a panic ruins the one it is in.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

const PANICS = "it catches a panic, and here a panic aborts";
const leftOut = {
  a_started_closure_outlives_its_call: "it blocks one thread while another runs",
  each_failure_becomes_a_result_and_its_siblings_go_on: PANICS,
  the_application_gets_the_whole_error_that_the_model_does_not: PANICS,
};

const glue = pathToFileURL(`${process.env.BEHAVIOUR}/behaviour.js`);
const module = new WebAssembly.Module(readFileSync(`${process.env.BEHAVIOUR}/behaviour_bg.wasm`));
const names = Object.keys(await import(glue)).filter((name) => !["default", "initSync"].includes(name));
assert(names.length > 100, `only ${names.length} tests are exported`);

for (const name of names) {
  test(name, { skip: leftOut[name] ?? (name.includes("panic") && PANICS), timeout: 120_000 }, async () => {
    const instance = await import(`${glue}?${name}`);
    instance.initSync({ module });
    await instance[name]();
  });
}
