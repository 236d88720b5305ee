// The official conformance suite, against the authorization server of --oauth.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { freePort } from "../deploy/harness.mjs";
import { fixture, here, scratch, serve } from "./gateway.js";

const suite = join(here, "node_modules/@modelcontextprotocol/conformance/dist/index.js");
const token = "a-token-for-the-conformance-suite";

/** Does what a person would, and follows the redirect to the suite's callback. */
async function allow(page) {
  const [, request] = (await (await fetch(page)).text()).match(/name="request" value="(.*?)"/);
  const body = new URLSearchParams({ request, token });
  await (await fetch(new URL("authorize", page), { method: "POST", body })).text();
}

for (const prefix of ["", "/tools"]) {
  test(`the authorization server conforms at ${prefix}/`, async (t) => {
    const address = `127.0.0.1:${await freePort()}`;
    const [issuer, tokens] = [`http://${address}${prefix}`, join(scratch, "tokens")];
    writeFileSync(tokens, `ann ${token}\n`);
    const flags = ["--listen", address, "--oauth", "--token-file", tokens, "--public-url", issuer];
    await serve(t, [...flags, "--", ...fixture("modern")]);
    const body = JSON.stringify({ redirect_uris: ["http://127.0.0.1/callback"] });
    const client = await (await fetch(`${issuer}/register`, { method: "POST", body })).json();

    const results = mkdtempSync(join(scratch, "results-"));
    const callbackPort = String(await freePort());
    const args = [
      [suite, "authorization", "--url", issuer, "--resource", `${issuer}/mcp`],
      ["--client-id", client.client_id, "--port", callbackPort, "--output-dir", results],
    ];
    const running = spawn("node", args.flat(), { stdio: ["ignore", "pipe", "inherit"] });
    const closed = once(running, "close");
    t.after(() => running.kill());
    // The suite names the page first, and only then starts to listen for the callback.
    let page;
    for await (const line of createInterface({ input: running.stdout })) {
      if (line.startsWith(`${issuer}/authorize?`)) page = line;
      if (line.startsWith("Callback server started")) await allow(page);
    }
    assert.equal((await closed)[0], 0);
    const checks = readdirSync(results).flatMap((folder) =>
      JSON.parse(readFileSync(join(results, folder, "checks.json"), "utf8")),
    );
    assert.deepEqual(checks.map(({ id, status }) => `${status} ${id}`).sort(), [
      "SUCCESS authorization-code-grant",
      "SUCCESS authorization-server-metadata",
      "SUCCESS authorization-server-metadata-cimd",
    ]);
  });
}
