// One tab of a headless Chromium that can reach only loopback, driven over the DevTools pipe.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";

import { scratch, until } from "./harness.mjs";

export function chromiumFlags(profile) {
  return [
    ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"],
    ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"],
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    `--user-data-dir=${profile}`,
    process.getuid() === 0 ? "--no-sandbox" : [],
  ].flat();
}

export async function openTab() {
  const profile = mkdtempSync(join(scratch, "profile-"));
  const browser = spawn("chromium", [...chromiumFlags(profile), "--remote-debugging-pipe"], {
    env: { PATH: process.env.PATH, HOME: profile },
    stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"],
  });
  const closed = once(browser, "close");
  const waiting = [];
  let unread = "";
  browser.stdio[4].setEncoding("utf8").on("data", (data) => {
    const messages = (unread + data).split("\0");
    unread = messages.pop();
    for (const message of messages.map((text) => JSON.parse(text))) waiting[message.id]?.(message);
  });
  async function call(method, params, sessionId) {
    const { result, error } = await new Promise((resolve) => {
      const id = waiting.push(resolve) - 1;
      browser.stdio[3].write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    });
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }
  const { targetId } = await call("Target.createTarget", { url: "about:blank" });
  const { sessionId } = await call("Target.attachToTarget", { targetId, flatten: true });
  const send = (method, params) => call(method, params, sessionId);
  const read = async (expression) =>
    (await send("Runtime.evaluate", { expression, returnByValue: true })).result.value;

  /** Waits for a loaded page that says `words`. Reading fails while one page replaces another. */
  const shows = (words) =>
    until(`a page that says ${words}`, async () => {
      const loaded = "document.readyState === 'complete' && document.body.innerText";
      const text = await read(loaded).catch(() => "");
      return text && text.includes(words) && text;
    });

  return {
    send,
    read,
    shows,
    async visit(url, words) {
      await send("Page.navigate", { url: String(url) });
      return shows(words);
    },
    /** Types into the page's one field, and presses Enter. */
    async enter(text) {
      await read("document.querySelector('[type=password]').focus()");
      await send("Input.insertText", { text });
      await send("Input.dispatchKeyEvent", { type: "keyDown", key: "Enter", text: "\r" });
    },
    async close() {
      call("Browser.close");
      await closed;
    },
  };
}
