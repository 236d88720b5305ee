// The official conformance suite's client scenarios, against `standpipe connect --login`.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { globSync, mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { here, scratch } from "../gateway.js";

const suite = join(here, "node_modules/@modelcontextprotocol/conformance");

function required(revision) {
  const yaml = readFileSync(join(suite, `requirements/${revision}.yaml`), "utf8");
  return yaml.match(/^client:\n((?: .*\n)+)/m)[1].match(/(?<=^ {2}- )\S+/gm);
}

/** Runs the suite. Gives its exit status, which overlooks warnings, and each scenario's files. */
async function run(scenarios, ...args) {
  const results = mkdtempSync(join(scratch, "results-"));
  const driver = "sh login/take-turn.sh";
  const command = [join(suite, "dist/index.js"), "client", "--command", driver];
  const flags = ["--output-dir", results, "--timeout", "600000", ...args];
  const own = { SCENARIOS: scenarios.join(" "), TURNS: scratch };
  const env = { ...process.env, ...own, NODE_COMPILE_CACHE: join(scratch, "compiled") };
  const options = { cwd: here, env, stdio: "ignore" };
  const [status] = await once(spawn("node", [...command, ...flags], options), "close");
  const files = globSync("**/checks.json", { cwd: results }).map((file) => [
    file.match(/^(.*)-\d{4}-\d\d-\d\dT/)[1],
    (name) => readFileSync(join(results, file, "..", name), "utf8"),
  ]);
  return { status, files: Object.fromEntries(files) };
}

function assertPassed(read) {
  const checks = JSON.parse(read("checks.json"));
  const complaints = checks
    .filter(({ status }) => status === "FAILURE" || status === "WARNING")
    .map((check) => `${check.status} ${check.id}: ${check.errorMessage ?? check.description}`);
  assert.deepEqual(complaints, [], [...complaints, read("stderr.txt")].join("\n"));
  assert.ok(checks.some(({ status }) => status === "SUCCESS"));
}

for (const [revision, count] of [
  ["2025-11-25", 18],
  ["2026-07-28", 32],
]) {
  test(`a client of ${revision} conforms`, async (t) => {
    assert.equal(required(revision).length, count);
    const { status, files } = await run(required(revision), "--requirements", revision);
    for (const scenario of required(revision)) {
      await t.test(scenario, () => assertPassed(files[scenario]));
    }
    assert.equal(status, 0);
  });
}

for (const name of ["oauth-metadata-backcompat", "oauth-endpoint-fallback"]) {
  test(`auth/2025-03-26-${name}`, async ({ name: scenario }) =>
    assertPassed((await run([scenario], "--scenario", scenario)).files[scenario]));
}
