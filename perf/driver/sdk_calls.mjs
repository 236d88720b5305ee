// `sdk_calls.mjs PLAN`: times server-everything's `echo` from the official TypeScript client, one
// call at a time. PLAN is JSON. Its commands take turns, and their figures are printed as JSON.

import { createRequire } from "node:module";

/** @type {{modules: string, commands: Record<string, string[]>, warmUp: number, turns: number, turn: number}} */
const plan = JSON.parse(process.argv[2]);
const load = createRequire(`${plan.modules}/`);
const { Client } = load("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = load("@modelcontextprotocol/sdk/client/stdio.js");

/** @param {number[]} values @param {number} percent */
function percentile(values, percent) {
  return [...values].sort((a, b) => a - b)[Math.floor((values.length * percent) / 100)];
}

/** The seconds that each call took. @param {any} client @param {number} seconds */
async function timeCalls(client, seconds) {
  const times = [];
  const deadline = performance.now() + 1000 * seconds;
  do {
    const message = String(times.length).padEnd(100, "x");
    const sent = performance.now();
    const result = await client.callTool({ name: "echo", arguments: { message } });
    times.push((performance.now() - sent) / 1000);
    if (result.content[0].text !== `Echo: ${message}`) {
      throw new Error(`a wrong reply: ${JSON.stringify(result)}`);
    }
  } while (performance.now() < deadline);
  return times;
}

/** @type {{name: string, client: any, turns: number[][]}[]} */
const arms = [];
for (const [name, [command, ...args]] of Object.entries(plan.commands)) {
  const client = new Client({ name: "window", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  await timeCalls(client, plan.warmUp);
  arms.push({ name, client, turns: [] });
}
for (let turn = 0; turn < plan.turns; turn++) {
  for (const arm of arms.reverse()) arm.turns.push(await timeCalls(arm.client, plan.turn));
}
await Promise.all(arms.map((arm) => arm.client.close()));

/** @param {number[][]} turns @param {number} percent */
const median = (turns, percent) =>
  percentile(
    turns.map((times) => percentile(times, percent)),
    50,
  );
const figures = arms.map(({ name, turns }) => [
  name,
  { p50: median(turns, 50), p99: median(turns, 99) },
]);
console.log(JSON.stringify(Object.fromEntries(figures)));
