// The official conformance suite, against standpipe in front of the fixture.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { fixture, here, scratch, serve } from "./gateway.js";

const suite = join(here, "node_modules/@modelcontextprotocol/conformance");

function required(revision) {
  const yaml = readFileSync(join(suite, `requirements/${revision}.yaml`), "utf8");
  return yaml.match(/^server:\n((?: .*\n)+)/m)[1].match(/(?<=^ {2}- )\S+/gm);
}

/** Runs the suite, and gives each scenario's checks. Its exit status would overlook warnings. */
async function run(gateway, ...args) {
  const results = mkdtempSync(join(scratch, "results-"));
  const command = [join(suite, "dist/index.js"), "server", "--url", `${gateway.origin}/mcp`];
  const options = { stdio: ["ignore", "ignore", "inherit"] };
  await once(spawn("node", [...command, "--output-dir", results, ...args], options), "close");
  return Object.fromEntries(
    readdirSync(results).map((folder) => [
      folder.match(/^server-(.*)-\d{4}-\d\d-\d\dT/)[1],
      JSON.parse(readFileSync(join(results, folder, "checks.json"), "utf8")),
    ]),
  );
}

function complaints(checks) {
  assert.ok(checks?.length > 0, "the scenario ran");
  return checks
    .filter(({ status }) => status !== "SUCCESS" && status !== "INFO")
    .map(({ status, id, errorMessage }) => `${status} ${id}: ${errorMessage}`);
}

// Scenarios that the suite runs without requiring them, and that standpipe passes too.
const optional = {
  "2025-11-25": ["server-session-lifecycle", "json-schema-2020-12"],
  "2026-07-28": [
    "http-header-validation",
    "http-custom-header-server-validation",
    "json-schema-2020-12",
  ],
};

for (const [revision, count, era, mode] of [
  ["2025-11-25", 30, "legacy", "shared"],
  ["2025-11-25", 30, "legacy", "session"],
  ["2025-11-25", 30, "modern", "shared"],
  ["2026-07-28", 37, "modern", "shared"],
]) {
  test(`${revision} conforms in front of a ${era} child in ${mode} mode`, async (t) => {
    assert.equal(required(revision).length, count);
    const children = mode === "shared" ? 1 : 0;
    const gateway = await serve(t, ["--mode", mode, "--", ...fixture(era)], { children });
    const results = await run(gateway, "--requirements", revision);
    for (const scenario of [...required(revision), ...optional[revision]]) {
      await t.test(scenario, () => assert.deepEqual(complaints(results[scenario]), []));
    }
  });
}

// Each scenario's one complaint. The reasons are in standpipe-protocol(7), under CONFORMANCE.
const unbridgeable = {
  "input-required-result-basic-elicitation": ["sep-2322-elicitation-incomplete"],
  "input-required-result-basic-list-roots": ["sep-2322-list-roots-incomplete"],
  "input-required-result-multiple-input-requests": ["sep-2322-multiple-inputs-incomplete"],
  "input-required-result-ignore-extra-params": ["sep-2322-ignore-unexpected-params"],
};

test("2026-07-28 conforms in front of a legacy child, as far as a bridge can", async (t) => {
  const args = ["--", ...fixture("legacy")];
  const results = await run(await serve(t, args), "--requirements", "2026-07-28");
  for (const scenario of [...required("2026-07-28"), ...optional["2026-07-28"]]) {
    await t.test(scenario, async (t) => {
      // Scenarios leave questions unanswered. Each such call is still running in the child, and
      // so leaves the owner of the next question in doubt.
      const alone = async () => (await run(await serve(t, args), "--scenario", scenario))[scenario];
      const found = complaints(
        scenario.startsWith("input-required") ? await alone() : results[scenario],
      );
      const ids = found.map((complaint) => complaint.match(/^\w+ ([^:]+)/)[1]);
      assert.deepEqual(ids, unbridgeable[scenario] ?? [], found.join("\n"));
    });
  }
});

test("the manual names the scenarios that no bridge passes, and no others", () => {
  const page = readFileSync(join(here, "../../man/standpipe-protocol.7"), "utf8");
  const section = page.replaceAll("\\-", "-").split(".SH CONFORMANCE")[1];
  const named = section.match(/(?<=^\.TP\n\.B )\S+/gm);
  assert.deepEqual(named.toSorted(), Object.keys(unbridgeable).toSorted());
  assert.match(section, new RegExp(`2026-07-28 +legacy +shared +${37 - named.length} of 37`));
});
