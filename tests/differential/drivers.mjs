// The official clients, each SDK in one process that serves every case.
//
// A driver reads orders as lines of JSON, `{id, key, method, params}`, and reports `{id, result}`
// or `{id, error}`. The key names a connection. The method is one of MCP's, or `open`, `close`, or
// `heard`, which gives the progress messages and questions that the client's handlers have seen.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

import { here, scratch } from "../interop/gateway.js";

/** The one root that every client offers. */
export const root = join(scratch, "root");
mkdirSync(root);

/** Seconds to wait for any one thing. Lower it to see failures sooner. */
const patience = Number(process.env.PATIENCE ?? 60);

class Silence extends Error {}

class Driver {
  #child;
  #waiting = new Map();
  #lastId = 0;

  constructor(program, script) {
    this.#child = spawn(program, [join(import.meta.dirname, script)], {
      env: { PATH: process.env.PATH, HOME: scratch },
      stdio: ["pipe", "pipe", "inherit"],
    });
    createInterface({ input: this.#child.stdout }).on("line", (line) => {
      const report = JSON.parse(line);
      this.#waiting.get(report.id)?.(report);
    });
  }

  async order(key, method, params, signal) {
    signal?.throwIfAborted();
    const id = ++this.#lastId;
    const { promise, resolve, reject } = Promise.withResolvers();
    const giveUp = () => reject(new Silence(`no answer to ${method}`));
    const timer = setTimeout(giveUp, patience * 1000);
    signal?.addEventListener("abort", giveUp);
    this.#waiting.set(id, resolve);
    this.#child.stdin.write(`${JSON.stringify({ id, key, method, params })}\n`);
    const { result, error } = await promise.finally(() => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", giveUp);
      this.#waiting.delete(id);
    });
    if (error) throw Object.assign(new Error(), error);
    return result;
  }

  async stop() {
    this.#child.stdin.end();
    await once(this.#child, "close");
  }
}

const typescript = new Driver(process.execPath, "driver.mjs");
const python = new Driver(join(here, ".venv/bin/python"), "driver.py");

export const stopDrivers = () => Promise.all([typescript.stop(), python.stop()]);

/** In mode `auto` a client is modern wherever it can be. */
export const clients = [
  { name: "TypeScript 1", driver: typescript, sdk: 1, mode: "legacy" },
  { name: "TypeScript 2, legacy", driver: typescript, sdk: 2, mode: "legacy" },
  { name: "TypeScript 2, auto", driver: typescript, sdk: 2, mode: "auto" },
  { name: "Python, legacy", driver: python, mode: "legacy" },
  { name: "Python, auto", driver: python, mode: "auto" },
];

/** What a case's `run` is given. It hides the prefix that the merged endpoint adds. */
export class Connection {
  static #count = 0;
  /** Differs for each connection, to keep their traces in a shared server apart. */
  key = `run-${++Connection.#count}`;
  /** Whether something was waited for in vain, even if `run` caught the error. */
  silent = false;
  #client;
  #prefix;
  #signal;

  constructor(client, prefix = "", signal) {
    [this.#client, this.#prefix, this.#signal] = [client, prefix, signal];
  }

  /** Sets `era`, `capabilities` and `instructions`. */
  async open(front, target) {
    const { sdk, mode } = this.#client;
    const setup = { sdk, mode, front, target, root: pathToFileURL(root) };
    Object.assign(this, await this.request("open", setup));
  }

  close() {
    return this.#client.driver.order(this.key, "close");
  }

  async request(method, params) {
    try {
      return await this.#client.driver.order(this.key, method, params, this.#signal);
    } catch (error) {
      this.silent ||= error instanceof Silence;
      throw error;
    }
  }

  /** Every item of a list. Only one SDK follows pages itself, and it stops at a repeat too. */
  async items(kind) {
    const [byName, cursors] = [new Map(), new Set()];
    for (let cursor; !cursors.has(cursor);) {
      cursors.add(cursor);
      const page = await this.request(`${kind}/list`, { cursor });
      for (const item of page[kind]) byName.set(item.name, item);
      cursor = page.nextCursor;
    }
    return [...byName.values()];
  }

  /** The names in a list, less those of the server that stands beside the odd one. */
  async names(kind = "tools") {
    const names = (await this.items(kind)).map(({ name }) => name);
    const own = names.filter((name) => !name.startsWith("healthy"));
    return own.map((name) => name.replace(new RegExp(`^${this.#prefix}`), ""));
  }

  /** The text of a tool's result. */
  call(name, args) {
    return this.callExactly(this.#prefix + name, args);
  }

  async callExactly(name, args = {}) {
    const { content, isError } = await this.request("tools/call", { name, arguments: args });
    const text = content.map((block) => block.text).join("");
    if (isError) throw new Error(text);
    return text;
  }

  async read(uri) {
    return (await this.request("resources/read", { uri })).contents[0].text;
  }

  /** Repeats `attempt` until it gives something, for what happens beside a call. */
  async eventually(attempt) {
    const deadline = Date.now() + patience * 1000;
    while (Date.now() < deadline) {
      const value = await attempt();
      if (value) return value;
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
    this.silent = true;
    throw new Silence(`never true: ${attempt}`);
  }
}
