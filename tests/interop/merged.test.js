// The real servers side by side from one config file, on their own routes and merged.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { at, byEra, clients, connected, directTour, eraless, tour } from "./clients.js";
import { here, scratch, serve, servers } from "./gateway.js";

const names = ["everything", "filesystem", "memory", "time", "modern"];
const config = join(scratch, "claude_desktop_config.json");
const entry = ({ command: [command, ...args], env }) => ({ command, args, env, cwd: here });
const mcpServers = Object.fromEntries(names.map((name) => [name, entry(servers[name])]));
// On a busy machine five servers can take longer to start than a list waits by default.
writeFileSync(config, JSON.stringify({ mcpServers, standpipe: { "list-wait": "1m" } }));

const prefixed = (server, item) =>
  item.name ? { ...item, name: `${server}__${item.name}` } : item;
const isList = ([method]) => method.endsWith("/list");
// The merged endpoint gives its own error for a name that no server has.
const isAbsent = ([, params]) => params.name === "absent";

/** The calls of a server's tour as a client of the merged endpoint makes them. */
function mergedCalls(name) {
  const steps = servers[name].tour.filter((step) => !isList(step) && !isAbsent(step));
  const rename = (params) =>
    params.ref ? { ...params, ref: prefixed(name, params.ref) } : prefixed(name, params);
  return {
    own: { ...servers[name], tour: steps },
    merged: { ...servers[name], tour: steps.map(([m, params, text]) => [m, rename(params), text]) },
  };
}

const lists = [
  { capability: "tools", list: "listTools", key: "tools", renamed: true },
  { capability: "prompts", list: "listPrompts", key: "prompts", renamed: true },
  { capability: "resources", list: "listResources", key: "resources" },
  { capability: "resources", list: "listResourceTemplates", key: "resourceTemplates" },
];

// A name that would be longer than 48 characters is cut, and ends in a hash.
const byName = (items, renamed) =>
  items
    .map((item) =>
      renamed && item.name.length >= 48 ? { ...item, name: item.name.slice(0, 32) } : item,
    )
    .map((item) => JSON.stringify(item, (key, value) => (key === "execution" ? undefined : value)))
    .map((json) => JSON.parse(json));

test("real servers run side by side from one file", async (t) => {
  const gateway = await serve(t, ["--config", config], { children: names.length });
  const route = (name) => `${gateway.origin}/servers/${name}`;

  for (const name of names) {
    for (const kind of clients) {
      await t.test(`${name} is unchanged on its own route for ${kind.name}`, async () => {
        const assertSame = await directTour(kind, servers[name]);
        for (const front of kind.fronts.filter((front) => front !== "stdio")) {
          assertSame(await connected(kind, at[front](route(name)), (c) => tour(c, servers[name])));
        }
      });
    }
  }

  const expected = { items: lists.map(() => []), outcomes: {} };
  for (const name of names) {
    await connected(byEra.legacy, at.http(route(name)), async (client) => {
      for (const [n, { capability, list, key, renamed }] of lists.entries()) {
        if (!client.getServerCapabilities()[capability]) continue;
        const items = (await client[list]())[key];
        expected.items[n].push(...items.map((item) => (renamed ? prefixed(name, item) : item)));
      }
      expected.outcomes[name] = await tour(client, mergedCalls(name).own);
    });
  }

  for (const kind of clients) {
    for (const front of kind.fronts) {
      const place = front === "stdio" ? at.stdio(["--config", config]) : at[front](gateway.origin);
      await t.test(`all are merged for ${kind.name}, over ${front}`, () =>
        connected(kind, place, async (client) => {
          for (const [n, { list, key, renamed }] of lists.entries()) {
            const items = (await client[list]())[key];
            assert.deepEqual(byName(items, renamed), byName(expected.items[n], renamed));
          }
          for (const name of names) {
            const outcomes = await tour(client, mergedCalls(name).merged);
            assert.deepEqual(eraless(outcomes), eraless(expected.outcomes[name]));
          }
        }),
      );
    }
  }
});
