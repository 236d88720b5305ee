// Two replicas behind each proxy, configured by the file in deploy/ with only its paths and
// addresses changed.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import {
  bearer,
  certificate,
  connect,
  freePort,
  run,
  scratch,
  serve,
  tokenFile,
  tokens,
  until,
  write,
} from "./harness.mjs";

function configured(name, changes) {
  let text = readFileSync(new URL(`../../deploy/${name}`, import.meta.url), "utf8");
  for (const [from, to] of Object.entries(changes)) {
    assert.ok(text.includes(from), `deploy/${name} has no ${from}`);
    text = text.replace(from, () => to);
  }
  return write(name, text);
}

const proxies = {
  HAProxy(t, port, backends) {
    const config = configured("haproxy.cfg", {
      ...backends,
      "bind :443": `bind 127.0.0.1:${port}`,
      "/etc/haproxy/mcp.pem": certificate("both"),
    });
    const proxy = run(t, "haproxy", ["-db", "-f", config]);
    return () => proxy.log;
  },

  nginx(t, port, backends, mode) {
    const log = join(scratch, `nginx-${port}.log`);
    const site = configured("nginx.conf", {
      ...backends,
      ...(mode === "session" && { "hash $mcp_affinity": "hash $mcp_caller" }),
      "listen 443": `listen 127.0.0.1:${port}`,
      "/etc/nginx/mcp.crt": certificate("cert"),
      "/etc/nginx/mcp.key": certificate("key"),
      "/var/log/nginx/mcp.log": log,
    });
    const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
      (kind) => `${kind}_temp_path ${kind};`,
    );
    const main = `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
      http { access_log off; ${temporary.join(" ")} include ${site}; }`;
    run(t, "nginx", ["-p", scratch, "-e", "stderr", "-c", write("main.conf", main)]);
    return () => (existsSync(log) ? readFileSync(log, "utf8") : "");
  },
};

const isReady = (origin) =>
  fetch(`${origin}/readyz`).then(
    ({ ok }) => ok,
    () => false,
  );

async function cluster(t, startProxy, mode = "shared") {
  const port = await freePort();
  const base = `https://127.0.0.1:${port}`;
  const flags = [
    "--token-file",
    tokenFile,
    "--token-in-path",
    "--public-url",
    base,
    "--mode",
    mode,
  ];
  const [one, two] = await Promise.all(["one", "two"].map((name) => serve(t, flags, { name })));
  const backends = {
    "10.0.0.1:8808": new URL(one.origin).host,
    "10.0.0.2:8808": new URL(two.origin).host,
  };
  const log = startProxy(t, port, backends, mode);
  await until("the proxy", () => isReady(base));
  return { base, one, log };
}

/** A client of this kind on each replica, by the replica's name. */
async function onEachReplica(t, kind, base) {
  const found = {};
  for (const token of tokens) {
    const client = await connect(t, kind, base, bearer(token));
    found[await client.replica()] ??= client;
    if (found.one && found.two) return found;
  }
  assert.fail(`every ${kind} client went to one replica`);
}

async function assertStays(client, replica) {
  for (let round = 0; round < 6; round++) {
    assert.match(await client.text("ask", { kind: "elicitation" }), /Ada/);
    assert.equal(await client.replica(), replica);
  }
}

for (const [name, startProxy] of Object.entries(proxies)) {
  test(`${name} keeps questions and streams with their replica`, async (t) => {
    const { base } = await cluster(t, startProxy);
    for (const kind of ["legacy", "modern", "sse"]) {
      for (const [replica, client] of Object.entries(await onEachReplica(t, kind, base))) {
        await assertStays(client, replica);
        if (kind === "modern") continue;
        client.heard.length = 0;
        await until("a notification", () => client.text("change").then(() => client.heard.length));
      }
    }
  });

  test(`${name} keeps a session-mode session with its child`, async (t) => {
    const { base } = await cluster(t, startProxy, "session");
    for (const [replica, client] of Object.entries(await onEachReplica(t, "legacy", base))) {
      await assertStays(client, replica);
    }
  });

  test(`${name} passes progress at once, and large calls, and logs no token`, async (t) => {
    const { base, log } = await cluster(t, startProxy);
    const client = await connect(t, "legacy", `${base}/t/${tokens[0]}`);
    const text = "x".repeat(2 << 20);
    assert.ok((await client.text("echo", { text })) === text);

    const leave = new AbortController();
    const steps = [
      ["progress", {}],
      ["hold", { gate: "never" }],
    ];
    const options = { signal: leave.signal, onprogress: () => leave.abort("progress came") };
    await assert.rejects(client.text("script", { steps }, options), /progress came/);

    await until("the proxy's log", () => log().includes("POST"));
    assert.ok(!log().includes(tokens[0]));
  });

  test(`${name} loses no call while a replica stops`, async (t) => {
    const { base, one } = await cluster(t, startProxy);
    const clients = [];
    for (const kind of ["legacy", "legacy", "modern"]) {
      clients.push(...Object.values(await onEachReplica(t, kind, base)));
    }

    let calling = true;
    const failures = [];
    const counts = clients.map(() => 0);
    const callers = clients.map(async (client, index) => {
      while (calling) {
        const text = `${index}.${counts[index]++}`;
        // Some calls are slow, so that the stop always finds one in flight.
        const steps = [
          ["sleep", { ms: index < 2 ? 200 : 0 }],
          ["echo", { text }],
        ];
        const got = await client.text("script", { steps }).catch((error) => error);
        if (got !== text) failures.push(`${text}: ${got} ${got.cause ?? ""}`);
      }
    });
    const moreCalls = () => {
      const before = [...counts];
      return until("calls", () => counts.every((count, index) => count >= before[index] + 5));
    };
    try {
      await moreCalls();
      assert.equal(await one.stop(), 0);
      await moreCalls();
    } finally {
      calling = false;
      await Promise.all(callers);
    }
    assert.deepEqual(failures, []);
    t.diagnostic(`${counts.reduce((sum, count) => sum + count)} calls`);
    for (const client of clients) await assertStays(client, "two");
  });

  test(`${name} loses no call on an idle connection to a replica that is slow to stop`, async (t) => {
    const { base, one } = await cluster(t, startProxy);
    const { one: client } = await onEachReplica(t, "modern", base);
    const [stopping, done] = ["stopping", "done"].map((gate) => `${name}-${gate}`);
    const steps = [
      ["progress", {}],
      ["hold", { gate: join(scratch, stopping) }],
      // Past the second in which a stopping replica still takes calls.
      ["progress", { ms: 1500 }],
      ["hold", { gate: join(scratch, done) }],
      ["echo", { text: "finished" }],
    ];
    let reports = 0;
    const long = client.text("script", { steps }, { onprogress: () => reports++ });
    await until("the long call to start", () => reports === 1);
    assert.equal(await client.replica(), "one");

    const stopped = one.stop();
    try {
      // It logs that it is stopping before its loop has heard, which is when that second begins.
      await until("the replica to drain", async () => !(await isReady(one.origin)));
      write(stopping, "");
      await until("the long call to go on", () => reports === 2);
      assert.equal(await client.replica(), "two");
    } finally {
      write(done, "");
      assert.equal(await long, "finished");
    }
    assert.equal(await stopped, 0);
  });
}
