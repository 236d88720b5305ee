// The table of oddities. Each has a name, and any of these.
//
// What is odd, in server.mjs's server unless `command` starts a real one:
//   era        "modern" for a server of that era alone
//   hello      members of its reply to initialize or server/discover
//   tools      more tools: `(arguments, {meta, state, send, ask}) => result`, or throw a `failure`
//   methods    handlers in place of its own, called in the same way with the params
//   frame      `(message, {request, state})` gives what to write: a message, text, bytes or nothing
//   preamble   what it writes before anything else
//   remote     a middleware, as in http.mjs: the server speaks HTTP from behind it
//   sse        that remote has the HTTP+SSE transport of 2024-11-05
//   client     a middleware between each client and what it talks to
//
// What is compared:
//   run        given a `Connection` of drivers.mjs, gives a value; the default is to list and add
//   expect     that value, and `merged` if the merged endpoint must give another
//   warns      a pattern, or several: each matches one warning that names the server, and there
//              must be no other
//   beyond     no official client gets the value directly, so standpipe does more than they do
//   except     matches each "CLIENT, PLACE" that does not get it: standpipe passes the oddity on
//              there, to a client that refuses it directly too
//   only       the one place in which it is tried: "own route", "merged" or "connect"
//
// How it is served:
//   server     its name in the config file, and `entry` more of its keys
//   first      is run once through standpipe before the comparison
//   slow       the clients run side by side
import { children } from "./children.mjs";
import { clients } from "./clients.mjs";
import { merged, structured } from "./merged.mjs";
import { remotes } from "./remotes.mjs";

const usual = {
  run: async (client) => [await client.names(), await client.call("add", { a: 2, b: 3 })],
  expect: [["add"], "5"],
};

export const oddities = Object.fromEntries(
  Object.entries({ children, clients, remotes, merged }).flatMap(([group, table]) =>
    Object.entries(table).map(([name, oddity]) => [`${group}: ${name}`, { ...usual, ...oddity }]),
  ),
);

/**
 * Stands beside each odd server. It is an App, which makes it a rival for any `ui://` URI and for
 * an unprefixed name, and its tool's schema has an `$id` for another's to clash with.
 */
export const healthy = {
  hello: { capabilities: { tools: {}, resources: {} } },
  methods: {
    ...structured("sum", { _meta: { ui: { resourceUri: "ui://healthy/page" } } }),
    "resources/list": () => ({ resources: [{ name: "healthy", uri: "ui://healthy/page" }] }),
    "resources/templates/list": () => ({ resourceTemplates: [] }),
    "resources/read": ({ uri }) => ({ contents: [{ uri, text: "the healthy server's page" }] }),
  },
};
