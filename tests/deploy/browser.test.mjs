// One page, with a good token, under two names. Only the first is an allowed origin.
import assert from "node:assert/strict";
import { mkdtempSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { chromiumFlags } from "./chromium.mjs";
import { bearer, listen, run, scratch, serve, tokenFile, tokens, until } from "./harness.mjs";

/** What the page saw from this host, and the gateway's metrics afterwards. */
async function visit(t, host) {
  let seen;
  const site = createServer(async (request, response) => {
    if (request.url === "/report") seen = await json(request);
    response.setHeader("Content-Type", "text/html");
    response.end(readFileSync(new URL("page.html", import.meta.url)));
  });
  const port = await listen(t, site);
  const flags = ["--token-file", tokenFile, "--allow-origin", `http://allowed.test:${port}`];
  const { origin } = await serve(t, flags);

  const profile = mkdtempSync(join(scratch, "profile-"));
  const query = new URLSearchParams({ gateway: origin, token: tokens[0] });
  const args = [...chromiumFlags(profile), `http://${host}:${port}/?${query}`];
  const browser = run(t, "chromium", args, { HOME: profile });
  await until("the page's report", () => seen);
  await browser.stop();
  const metrics = await (await fetch(`${origin}/metrics`, bearer(tokens[0]).requestInit)).text();
  return { seen, metrics };
}

test("a page from an allowed origin initializes and calls a tool", async (t) => {
  const { seen, metrics } = await visit(t, "allowed.test");
  assert.deepEqual(seen, {
    challenge: '401 Bearer realm="standpipe"',
    initialize: 202,
    call: "from a page",
    stream: "text/event-stream",
    end: true,
  });
  assert.match(metrics, /method="tools\/call"/);
});

test("a page from another origin cannot", async (t) => {
  const { seen, metrics } = await visit(t, "other.test");
  assert.deepEqual(Object.values(seen), Array(5).fill("TypeError: Failed to fetch"));
  assert.match(metrics, /requests_refused_total\{reason="forbidden"\} [1-9]/);
  assert.doesNotMatch(metrics, /method="(initialize|tools\/call)"/);
});
