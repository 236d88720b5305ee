// Logging in at a real authorization server, oidc-provider, to a standpipe that takes its tokens;
// and at `serve --oauth`.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { describe, test } from "node:test";
import { createServer as createTlsServer } from "node:tls";
import { promisify } from "node:util";

import Provider from "oidc-provider";

import { clients } from "../clients.js";
import { fixture, here, scratch, serve, standpipe, until } from "../gateway.js";
import { browse } from "./browser.js";

const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const SECRET = "a secret: with+marks/that need%escapes";

/** Starts both servers. `grants` gets the type of each grant, and each revocation. */
async function start(t) {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    scopes: ["offline_access", "tools"],
    rotateRefreshToken: true,
    clients: [
      {
        client_id: "registered",
        client_secret: SECRET,
        application_type: "native",
        redirect_uris: ["http://127.0.0.1/callback"],
        grant_types: ["authorization_code", "refresh_token"],
      },
    ],
    features: {
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: () => ({
          scope: "tools",
          audience: "urn:tools",
          accessTokenFormat: "jwt",
        }),
      },
    },
  });
  const grants = [];
  provider.on("grant.success", ({ oidc }) => grants.push(oidc.params.grant_type));
  provider.on("grant.revoked", () => grants.push("revoked"));
  let registrations = 0;
  provider.on("registration_create.success", () => registrations++);
  server.on("request", provider.callback());
  const access = ["--jwks", `${issuer}/jwks`, "--issuer", issuer, "--audience", "urn:tools"];
  const { origin } = await serve(t, [...access, "--scope", "tools", "--", ...fixture("legacy")]);
  const home = mkdtempSync(join(scratch, "home-"));
  const env = { PATH: process.env.PATH, HOME: home, BROWSER: "node login/browser.js", SECRET };
  const run = async (...args) =>
    (await promisify(execFile)(standpipe, args, { cwd: here, env })).stdout;
  return { url: `${origin}/mcp`, grants, home, env, run, registered: () => registrations };
}

function expire(home) {
  const logins = join(home, ".local/state/standpipe/logins");
  const name = readdirSync(logins).find((file) => file.endsWith(".json"));
  const login = JSON.parse(readFileSync(join(logins, name), "utf8"));
  Object.assign(login.tokens, { issuedAt: 1, expiresAt: 2 });
  writeFileSync(join(logins, name), JSON.stringify(login));
}

for (const flags of [[], ["--client-id", "registered", "--client-secret-env", "SECRET"]]) {
  test(`login, twenty calls, a refresh and logout ${flags.join(" ")}`, async (t) => {
    const { url, grants, home, run } = await start(t);
    const call = () => run("call", "test_simple_text", "--url", url);
    await assert.rejects(call(), new RegExp(`run \`standpipe login ${url}\``));
    await run("login", url, ...flags);
    assert.match(await run("login", "--list"), /renewable .* tools/);

    // The provider ends the whole grant if a refresh token is used twice.
    expire(home);
    const results = await Promise.all(Array.from({ length: 20 }, call));
    assert.deepEqual(new Set(results), new Set([await call()]));
    expire(home);
    await call();
    assert.deepEqual(grants, ["authorization_code", "refresh_token", "refresh_token"]);

    assert.match(await run("logout", url), /revoked/);
    assert.equal(grants.at(-1), "revoked");
    await assert.rejects(call(), /standpipe login/);
  });
}

test("a login at serve --oauth keeps the private authority that it was made with", async (t) => {
  const home = mkdtempSync(join(scratch, "home-"));
  const [cert, key, tokens] = ["cert.pem", "key.pem", "tokens"].map((name) => join(home, name));
  const made = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext basicConstraints=CA:FALSE";
  const names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key];
  await promisify(execFile)("openssl", [...made.split(" "), ...names]);
  const token = "0123456789abcdef0123456789abcdef";
  writeFileSync(tokens, `ann ${token}\n`, { mode: 0o600 });

  const proxy = createTlsServer({ cert: readFileSync(cert), key: readFileSync(key) });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close());
  const base = `https://127.0.0.1:${proxy.address().port}`;
  const flags = ["--oauth", "--token-file", tokens, "--public-url", base];
  const { origin } = await serve(t, [...flags, "--", ...fixture("modern")]);
  proxy.on("secureConnection", (near) => {
    const far = connect(new URL(origin).port, "127.0.0.1").on("error", () => near.destroy());
    near.on("error", () => far.destroy()).pipe(far).pipe(near);
  });

  const browser = { BROWSER: "node login/browser.js", NODE_EXTRA_CA_CERTS: cert, SECRET: token };
  const env = { PATH: process.env.PATH, HOME: home, ...browser };
  const run = async (...args) =>
    (await promisify(execFile)(standpipe, args, { cwd: here, env })).stdout;
  const call = ["call", "test_simple_text", "--url", `${base}/mcp`, "--ca-file", cert];
  assert.match(await run(...call, "--login"), /simple text/);
  expire(home);
  assert.match(await run(...call), /simple text/);
  assert.match(await run("logout", `${base}/mcp`), /revoked/);
});

describe("connect --login", { concurrency: true }, () => {
  for (const kind of clients) {
    test(`${kind.name} does not time out while the user is in the browser`, async (t) => {
      const { url, env, registered } = await start(t);
      const args = ["connect", "--login", "--no-browser", url];
      const launch = { command: standpipe, args, env, stderr: "pipe" };
      const transport = new kind.transports.stdio(launch);
      const [client, changes, seen] = [kind.create(), new EventEmitter(), []];
      const note = (text) => (seen.push(text), changes.emit("change"));
      createInterface({ input: transport.stderr }).on("line", note);
      t.after(() => client.close());

      const limit = { timeout: 8000 };
      await client.connect(transport, limit);
      const changed = "notifications/tools/list_changed";
      const deliver = transport.onmessage;
      transport.onmessage = (message, extra) => (deliver(message, extra), note(message.method));
      if (kind.era === "modern") await client.listen({ toolsListChanged: true });
      assert.deepEqual((await client.listTools(undefined, limit)).tools, []);

      const address = () => seen.join("\n").match(/\S+\/auth\?\S+/)?.[0];
      await until(changes, address);
      assert.match(await browse(address()), /You are logged in/);
      await until(changes, () => seen.includes(changed));
      assert.ok((await client.listTools(undefined, limit)).tools.length > 0);
      const result = await client.callTool({ name: "test_simple_text", arguments: {} });
      assert.match(result.content[0].text, /simple text/);
      // A modern client starts `connect` twice, and kills the first after its probe.
      assert.equal(registered(), 1);
    });
  }
});
