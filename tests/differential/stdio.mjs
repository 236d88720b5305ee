// The odd server on stdio: `stdio.mjs NAME`, where NAME is that of an oddity, or `healthy`.
import { createInterface } from "node:readline";

import { healthy, oddities } from "./oddities/index.mjs";
import { Peer } from "./server.mjs";

const oddity = { ...oddities, healthy }[process.argv[2]];
const peer = new Peer(oddity);
const write = (frame) => process.stdout.write(Buffer.concat([frame, Buffer.from("\n")]));

if (oddity.preamble) process.stdout.write(oddity.preamble);
for await (const line of createInterface({ input: process.stdin })) {
  peer.receive(JSON.parse(line), write);
}
