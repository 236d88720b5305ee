// The official client, knowing only standpipe's URL, finds the issuer and gets a token for it.
import assert from "node:assert/strict";
import { generateKeyPairSync, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { certificate, connect, freePort, listen, sdk, serve, until, write } from "./harness.mjs";

/** Gives whoever asks a token for the resource and the scope that they name. */
async function startIssuer(t) {
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const routes = {
    "/.well-known/oauth-authorization-server": () => ({
      issuer,
      authorization_endpoint: `${issuer}/authorize`,
      token_endpoint: `${issuer}/token`,
      response_types_supported: ["code"],
    }),
    "/keys": () => ({ keys: [publicKey.export({ format: "jwk" })] }),
    "/token"(form) {
      const exp = Date.now() / 1000 + 600;
      const claims = {
        iss: issuer,
        sub: "robot",
        aud: form.get("resource"),
        scope: form.get("scope"),
        exp,
      };
      const message = `${encode({ alg: "RS256" })}.${encode(claims)}`;
      const signature = sign("sha256", Buffer.from(message), privateKey).toString("base64url");
      return { token_type: "Bearer", access_token: `${message}.${signature}` };
    },
  };
  const [cert, key] = ["cert", "key"].map((name) => readFileSync(certificate(name)));
  const server = createServer({ cert, key }, async (request, response) => {
    const body = routes[request.url]?.(new URLSearchParams(await text(request)));
    response.writeHead(body ? 200 : 404, { "Content-Type": "application/json" });
    response.end(JSON.stringify(body));
  });
  const issuer = `https://127.0.0.1:${await listen(t, server)}`;
  return issuer;
}

async function serveFor(t, issuer, trusted) {
  const port = await freePort();
  const flags = [
    ["--jwks", `${issuer}/keys`, "--issuer", issuer, "--scope", "mcp:call"],
    ["--tls-cert", certificate("cert"), "--tls-key", certificate("key")],
    ["--public-url", `https://127.0.0.1:${port}`, "--access-log"],
  ];
  return serve(t, flags.flat(), { port, env: { SSL_CERT_FILE: trusted, SSL_CERT_DIR: "" } });
}

test("a client gets a token from the challenge alone, on every transport", async (t) => {
  const issuer = await startIssuer(t);
  const gateway = await serveFor(t, issuer, certificate("cert"));
  for (const kind of ["legacy", "modern", "sse"]) {
    const credentials = { clientId: "robot", clientSecret: "unchecked", expectedIssuer: issuer };
    const authProvider = new sdk.ClientCredentialsProvider(credentials);
    const client = await connect(t, kind, gateway.origin, { authProvider });
    assert.equal(await client.text("echo", { text: kind }), kind);
    await client.close();
  }
  await until("the access log", () => gateway.log.includes('caller="robot"'));
});

test("keys are not taken from an issuer whose certificate is not trusted", async (t) => {
  const gateway = await serveFor(t, await startIssuer(t), write("nobody.pem", ""));
  assert.match(gateway.log, /--jwks .*certificate/);
});
