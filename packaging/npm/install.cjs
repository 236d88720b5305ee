// Puts each program in its launcher's place, so that running it involves no Node. This never fails
// an installation: a launcher that stays either works, or says why it cannot.
"use strict";

const { execFileSync } = require("node:child_process");
const { copyFileSync, linkSync, readdirSync, renameSync, rmSync } = require("node:fs");
const { join } = require("node:path");
const { locate } = require("./locate.cjs");

/** @param {string} program */
function replaceLauncher(program) {
  const [source, temporary] = [locate(program), join(__dirname, `${program}.new`)];
  try {
    try {
      linkSync(source, temporary);
    } catch {
      copyFileSync(source, temporary);
    }
    execFileSync(temporary, ["--version"], { stdio: "ignore" });
    renameSync(temporary, join(__dirname, "bin", program));
  } finally {
    rmSync(temporary, { force: true });
  }
}

// npm links to the launcher. pnpm and Yarn may have written a wrapper that gives it to Node.
if (process.env.npm_config_user_agent?.startsWith("npm/")) {
  try {
    readdirSync(join(__dirname, "bin")).forEach(replaceLauncher);
  } catch (error) {
    console.warn(`standpipe: ${error instanceof Error ? error.message : error}`);
  }
}
