// What a tour does not show: notifications, negotiation, old revisions, and many clients at once.
import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { Client as Client2024 } from "sdk-2024/client/index.js";
import { SSEClientTransport as Sse2024 } from "sdk-2024/client/sse.js";

import { at, byEra, clients, connected, identity, negotiating, version2 } from "./clients.js";
import { fixture, scratch, serve, servers } from "./gateway.js";

const call = (client, name, args = {}) => client.callTool({ name, arguments: args });
const textOf = (result) => result.content.map((block) => block.text).join("");

for (const era of ["legacy", "modern"]) {
  test(`a ${era} child's notifications reach every client`, async (t) => {
    const args = ["--", ...fixture(era)];
    const gateway = await serve(t, args);
    const uri = "test://watched-resource";

    async function hearsEverything(kind, client, heard) {
      let _meta;
      if (kind.era === "modern") {
        await client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] });
        _meta = { "io.modelcontextprotocol/logLevel": "info" };
      } else {
        await client.subscribeResource({ uri });
        await client.setLoggingLevel("info");
      }

      const progressToken = "the client's own";
      await client.callTool({ name: "test_tool_with_progress", _meta: { progressToken } });
      assert.deepEqual(
        await heard("notifications/progress", 3),
        [0, 50, 100].map((progress) => ({ progressToken, progress, total: 100 })),
      );

      await client.callTool({ name: "test_tool_with_logging", _meta });
      const logs = await heard("notifications/message", 3);
      assert.deepEqual(
        logs.map(({ data }) => data),
        ["0% done", "50% done", "100% done"],
      );

      await call(client, "test_trigger_tool_change");
      await heard("notifications/tools/list_changed");
      await call(client, "test_trigger_resource_update");
      assert.equal((await heard("notifications/resources/updated"))[0].uri, uri);
    }

    for (const kind of clients) {
      for (const front of kind.fronts) {
        const place = front === "stdio" ? at.stdio(args) : at[front](gateway.origin);
        await t.test(`${kind.name}, over ${front}`, () =>
          connected(kind, place, (client, heard) => hearsEverything(kind, client, heard)),
        );
      }
    }
  });

  test(`clients of both eras that ask a ${era} child at once each get their own question`, async (t) => {
    // A legacy child does not say which call a question is for, so its calls must take turns.
    const flags = era === "legacy" ? ["--max-in-flight", "1"] : ["--pool", "2"];
    const gateway = await serve(t, [...flags, "--", ...fixture(era)]);
    const callers = Array.from({ length: 12 }, (_, n) =>
      connected(clients[n % clients.length], at.http(gateway.origin), async (client) => {
        const result = await call(client, "test_sampling", { prompt: `from ${n}.` });
        assert.ok(textOf(result).includes(`Sampled: from ${n}.`), textOf(result));
      }),
    );
    await Promise.all(callers);
  });

  test(`the SDK of 2024-11-05 can read a ${era} child's audio`, async (t) => {
    const gateway = await serve(t, ["--", ...fixture(era)]);
    const kind = { transports: { sse: Sse2024 }, create: () => new Client2024(identity) };
    const { content } = await connected(kind, at.sse(gateway.origin), (client) =>
      call(client, "test_audio_content"),
    );
    assert.equal(content[0].resource.mimeType, "audio/wav");
    assert.match(atob(content[0].resource.blob), /^RIFF.*WAVE$/);
  });
}

test("a client of each legacy revision is answered in it", async (t) => {
  const gateway = await serve(t, ["--", ...servers.everything.command]);
  for (const [revision, link] of [
    ["2024-11-05", "text"],
    ["2025-03-26", "text"],
    ["2025-06-18", "resource_link"],
    ["2025-11-25", "resource_link"],
  ]) {
    const kind = version2({ supportedProtocolVersions: [revision] });
    await connected(kind, at.http(gateway.origin), async (client) => {
      assert.equal(client.getNegotiatedProtocolVersion(), revision);
      const { content } = await call(client, "get-resource-links", { count: 1 });
      assert.equal(content.at(-1).type, link);
      assert.match(JSON.stringify(content.at(-1)), /demo:\/\/resource\/dynamic/);
    });
  }
});

for (const [mode, era] of [
  ["shared", "modern"],
  ["session", "legacy"],
]) {
  test(`a client that negotiates settles on the ${era} era in ${mode} mode`, async (t) => {
    const args = ["--mode", mode, "--", ...servers.everything.command];
    const gateway = await serve(t, args, { children: 0 });
    for (const place of [at.http(gateway.origin), at.stdio(args)]) {
      await connected(negotiating, place, async (client) => {
        assert.equal(client.getProtocolEra(), era);
        assert.equal(client.getServerVersion().name, "mcp-servers/everything");
        assert.match(client.getInstructions(), /Everything Server/);
        assert.equal(textOf(await call(client, "echo", { message: "hi" })), "Echo: hi");
      });
    }
  });
}

test("a client's roots move the filesystem server only when it has a child to itself", async (t) => {
  const root = join(scratch, "root");
  mkdirSync(root);
  const withRoots = version2({ capabilities: { sampling: {}, elicitation: {}, roots: {} } });
  const kind = {
    ...withRoots,
    create() {
      const client = withRoots.create();
      client.setRequestHandler("roots/list", () => ({
        roots: [{ uri: pathToFileURL(root).href }],
      }));
      return client;
    },
  };
  for (const [mode, expected] of [
    ["session", root],
    ["shared", scratch],
  ]) {
    const gateway = await serve(t, ["--mode", mode, "--", ...servers.filesystem.command], {
      children: 0,
    });
    await connected(kind, at.http(gateway.origin), async (client) => {
      if (mode === "session") await gateway.logged(/Updated allowed directories from MCP roots/);
      const listed = textOf(await call(client, "list_allowed_directories"));
      assert.equal(listed, `Allowed directories:\n${expected}`);
    });
  }
});

test("a file of several megabytes arrives whole", async (t) => {
  const path = join(scratch, "large.txt");
  const written = 'a "line" of 世界 \u2028 and \\\r\n'.repeat(100_000);
  writeFileSync(path, written);
  const gateway = await serve(t, ["--", ...servers.filesystem.command]);
  for (const [kind, front] of [
    [byEra.legacy, "http"],
    [byEra.legacy, "sse"],
    [byEra.modern, "http"],
  ]) {
    const result = await connected(kind, at[front](gateway.origin), (client) =>
      call(client, "read_text_file", { path }),
    );
    assert.ok(textOf(result) === written, `over ${front}`);
  }
});

test("a Python tool that sends its own request works with --child-revision", async (t) => {
  const gateway = await serve(t, [
    "--child-revision",
    "2025-11-25",
    "--",
    ...servers.python.command,
  ]);
  for (const kind of clients) {
    const result = await connected(kind, at.http(gateway.origin), (client) =>
      call(client, "greet_by_request"),
    );
    assert.equal(textOf(result), "Hello, Ada");
  }
});
