// A user at a browser: `browser.js URL` follows redirects, keeps cookies, and submits each form.
// It visits only this machine.
import assert from "node:assert/strict";

export async function browse(address) {
  const cookies = new Map();
  let [url, body] = [new URL(address), undefined];
  for (;;) {
    assert.match(url.hostname, /^(127\.0\.0\.1|localhost)$/);
    const headers = { cookie: [...cookies.values()].join("; ") };
    const method = body ? "POST" : "GET";
    const response = await fetch(url, { method, body, headers, redirect: "manual" });
    for (const [pair] of response.headers.getSetCookie().map((cookie) => cookie.split(";"))) {
      cookies.set(pair.split("=")[0], pair);
    }
    const page = await response.text();
    const next = response.headers.get("location") ?? page.match(/<form.* action="(.*?)"/)?.[1];
    if (!next) return page;
    const hidden = [...page.matchAll(/type="hidden" name="(\w+)" value="(.*?)"/g)];
    const typed = { login: "ann", password: "any", token: process.env.SECRET };
    const fields = [...hidden.map((found) => found.slice(1)), ...Object.entries(typed)];
    body = hidden.length > 0 ? new URLSearchParams(fields) : undefined;
    url = new URL(next, url);
  }
}

if (process.argv[1] === import.meta.filename) await browse(process.argv[2]);
