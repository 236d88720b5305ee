import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { bearer, connect, freePort, listen, run, scratch, serve } from "./harness.mjs";
import { tokenFile, tokens, until, write } from "./harness.mjs";

const file = new URL("../../deploy/grafana-dashboard.json", import.meta.url);
const dashboard = JSON.parse(readFileSync(file, "utf8"));

/** Starts a Prometheus that scrapes `origin`. Gives a function that asks its API. */
async function prometheus(t, origin) {
  const job = {
    job_name: "standpipe",
    scrape_interval: "100ms",
    authorization: { credentials_file: write("scrape-token", tokens[0]) },
    static_configs: [{ targets: [new URL(origin).host] }],
  };
  const address = `127.0.0.1:${await freePort()}`;
  const server = run(t, "prometheus", [
    `--config.file=${write("prometheus.yml", JSON.stringify({ scrape_configs: [job] }))}`,
    `--storage.tsdb.path=${join(scratch, "prometheus")}`,
    `--web.listen-address=${address}`,
  ]);
  await until("Prometheus", () => server.log.includes("Server is ready"));
  return async (path, params) => {
    const response = await fetch(`http://${address}/api/v1/${path}?${new URLSearchParams(params)}`);
    const answer = await response.json();
    assert.equal(answer.status, "success", `${JSON.stringify(params)}: ${answer.error}`);
    return answer.data;
  };
}

test("every query of the dashboard finds a value above zero in a real Prometheus", async (t) => {
  let batches = 0;
  const collector = createServer((request, response) => {
    request.resume().on("end", () => response.writeHead(batches++ % 2 ? 400 : 200).end());
  });
  const flags = ["--otlp-endpoint", `http://127.0.0.1:${await listen(t, collector)}`];
  flags.push("--token-file", tokenFile, "--max-in-flight", "1");
  const { origin } = await serve(t, flags, { env: { OTEL_BSP_SCHEDULE_DELAY: "0" } });
  const ask = await prometheus(t, origin);

  // The variables are filled in as Grafana would, each with the one value that it offers.
  const values = { __rate_interval: "1m" };
  const fill = (query) => query.replace(/\$(\w+)/g, (_, name) => values[name] ?? assert.fail(name));
  for (const { name, query } of dashboard.templating.list.filter(({ type }) => type === "query")) {
    const [, series, label] = fill(query).match(/^label_values\((.+), (\w+)\)$/);
    const offered = async () => (await ask(`label/${label}/values`, { "match[]": series }))[0];
    values[name] = await until(`a value of $${name}`, offered);
  }
  assert.deepEqual([values.instance, values.server], [new URL(origin).host, "scripted-child"]);

  const client = await connect(t, "legacy", origin, bearer(tokens[0]));
  // As after an upgrade, a client calls a tool that nobody has listed.
  const busiest = dashboard.panels.find(({ title }) => title === "Busiest tools").targets[0].expr;
  await until("the calls of a tool that is not listed", async () => {
    await client.text("echo", { text: "x" });
    const { result } = await ask("query", { query: fill(busiest) });
    return result.some(({ metric }) => metric.tool === "(not listed)");
  });
  await client.list();
  await assert.rejects(client.text("crash"));
  const waiting = new Set(dashboard.panels.flatMap((panel) => panel.targets ?? []));
  assert.ok(waiting.size >= 16);
  t.after(() => waiting.forEach(({ expr }) => t.diagnostic(`no data for ${expr}`)));
  await until("data for every query", async () => {
    await Promise.all([client.text("sleep", { ms: 100 }), client.text("sleep", { ms: 100 })]);
    await assert.rejects(client.text("fail", { code: -32000 }));
    assert.equal((await fetch(`${origin}/metrics`)).status, 401);
    for (const target of waiting) {
      const end = Date.now() / 1000;
      const range = { query: fill(target.expr), start: end - 2, end, step: 0.05 };
      const { result } = await ask("query_range", range);
      const found = result.find((series) => series.values.some(([, value]) => value > 0));
      if (!found) continue;
      for (const [, label] of target.legendFormat.matchAll(/{{(\w+)}}/g)) {
        assert.ok(label in found.metric, `no label ${label} in ${target.expr}`);
      }
      waiting.delete(target);
    }
    return waiting.size === 0;
  });
});
