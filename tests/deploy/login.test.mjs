// The official clients, knowing only standpipe's URL, log in to --oauth through its page.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";

import { openTab } from "./chromium.mjs";
import {
  connect,
  freePort,
  listen,
  run,
  sdk,
  serve,
  tokenFile,
  tokens,
  until,
} from "./harness.mjs";

const tab = await openTab();
after(() => tab.close());

/** A gateway, and a client's site, whose pages say "Welcome" and then their query's `html`. */
async function start(t, prefix = "") {
  const port = await freePort();
  const base = `http://127.0.0.1:${port}${prefix}`;
  const flags = ["--oauth", "--token-file", tokenFile, "--public-url", base, "--access-log"];
  const site = createServer((request, response) => {
    response.setHeader("Content-Type", "text/html");
    response.end(`Welcome ${new URL(request.url, base).searchParams.get("html")}`);
  });
  const callback = `http://127.0.0.1:${await listen(t, site)}/callback`;
  return { gateway: await serve(t, flags, { port }), base, callback };
}

/** Enters a token on the page, and gives the URL that the browser ends at. */
async function allow(token) {
  await tab.enter(token);
  await tab.shows("Welcome");
  return new URL(await tab.read("location.href"));
}

function provider(callback) {
  const kept = {};
  return {
    kept,
    redirectUrl: callback,
    clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [callback] },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => void (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => void (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
    redirectToAuthorization: (url) => void (kept.page = url),
  };
}

for (const [kind, prefix] of [
  ["legacy", ""],
  ["modern", "/tools"],
]) {
  test(`the TypeScript client logs in and refreshes: ${kind}, at ${prefix}/mcp`, async (t) => {
    const { gateway, base, callback } = await start(t, prefix);
    const authProvider = provider(callback);
    const { kept } = authProvider;
    await assert.rejects(connect(t, kind, base, { authProvider }));
    const page = await tab.visit(kept.page, "TypeScript SDK");
    assert.ok(page.includes(new URL(callback).origin) && page.includes(`${base}/mcp`), page);
    await tab.enter("a wrong token");
    await tab.shows("That token is not valid");
    const back = await allow(tokens[3]);
    const url = new URL(`${base}/mcp`);
    await new sdk.StreamableHTTPClientTransport(url, { authProvider }).finishAuth(
      back.searchParams,
    );

    const client = await connect(t, kind, base, { authProvider });
    const first = kept.tokens.refresh_token;
    kept.tokens.access_token = "no-longer-good";
    assert.equal(await client.text("echo", { text: kind }), kind);
    assert.notEqual(kept.tokens.refresh_token, first);
    await client.close();
    await until("the access log", () => gateway.log.includes('caller="user3"'));
  });
}

test("the Python client logs in and refreshes", async (t) => {
  const { gateway, base, callback } = await start(t);
  const script = join(import.meta.dirname, "login_client.py");
  const python = run(t, "python", [script, `${base}/mcp`, callback]);
  const page = await until("the page's URL", () => python.log.match(/^visit (\S+)\n/m)?.[1]);
  await tab.visit(page, "Python SDK");
  python.stdin.write(`${await allow(tokens[4])}\n`);
  await until("the call", () => python.log.includes("called, refreshed: True"));
  await until("the access log", () => gateway.log.includes('caller="user4"'));
});

async function pageFor(base, client_name, callback) {
  const body = JSON.stringify({ client_name, redirect_uris: [callback] });
  const { client_id } = await (await fetch(`${base}/register`, { method: "POST", body })).json();
  const challenge = { code_challenge: "c".repeat(43), code_challenge_method: "S256" };
  const query = new URLSearchParams({ client_id, response_type: "code", ...challenge });
  return `${base}/authorize?${query}`;
}

test("the page fits a phone, whatever the client is called, and can deny", async (t) => {
  const { base, callback } = await start(t);
  const phone = { width: 320, height: 640, deviceScaleFactor: 1, mobile: true };
  await tab.send("Emulation.setDeviceMetricsOverride", phone);
  await tab.visit(await pageFor(base, `<i>\u202e${"W".repeat(500)}`, callback), "<i>WWW");
  assert.equal(await tab.read("document.documentElement.scrollWidth"), phone.width);
  await tab.read("document.querySelector('[name=deny]').click()");
  await tab.shows("Welcome");
  assert.match(await tab.read("location.search"), /error=access_denied/);
});

test("another site can neither frame the page nor post its form", async (t) => {
  const { gateway, base, callback } = await start(t);
  const page = await pageFor(base, "App", callback);
  const site = (html) => `${callback}?${new URLSearchParams({ html })}`;
  await tab.visit(site(`<iframe src="${page}"></iframe>`), "Welcome");
  const { frameTree } = await tab.send("Page.getFrameTree");
  assert.equal(frameTree.childFrames[0].frame.unreachableUrl, page);

  const [request] = (await (await fetch(page)).text()).match(/<input type="hidden".*>/);
  const fields = `${request}<input type="password" name="token"><button>Go</button>`;
  await tab.visit(site(`<form method="post" action="${base}/authorize">${fields}</form>`), "Go");
  await tab.enter(tokens[0]);
  await tab.shows("posted from another site");
  assert.doesNotMatch(gateway.log, /let in/);
});
