// Every TypeScript client over every front, to every real server.
import { test } from "node:test";

import { at, clients, connected, directTour, tour } from "./clients.js";
import { serve, servers } from "./gateway.js";

for (const [name, server] of Object.entries(servers)) {
  test(`${name} gives the same results through standpipe as directly`, async (t) => {
    const args = ["--", ...server.command];
    const gateway = await serve(t, args, { env: server.env });
    await gateway.logged(new RegExp(`ready \\(.*, ${server.revision}\\)`));

    for (const kind of clients) {
      const assertSame = await directTour(kind, server);
      for (const front of kind.fronts) {
        const place = front === "stdio" ? at.stdio(args, server.env) : at[front](gateway.origin);
        await t.test(`${kind.name}, over ${front}`, async () => {
          assertSame(await connected(kind, place, (client) => tour(client, server)));
        });
      }
    }
  });
}
