// Runs the program where install.cjs has not put it in its launcher's place.
"use strict";

const { accessSync, constants } = require("node:fs");
const { locate } = require("./locate.cjs");

/** The status that standpipe itself gives when something that it needs is unavailable. */
const UNAVAILABLE = 69;

/** @param {unknown} error */
function fail(error) {
  console.error(`standpipe: ${error instanceof Error ? error.message : error}`);
  process.exitCode = UNAVAILABLE;
}

/**
 * Stays as the program's parent, passes signals on to it, and ends as it does.
 * @param {string} path
 * @param {string[]} args
 */
function supervise(path, args) {
  /** @type {NodeJS.Signals[]} */
  const signals = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"];
  for (const signal of signals) {
    process.on(signal, () => {
      // A terminal has sent its Ctrl-C to the program too, and a second one cuts draining short.
      if (signal !== "SIGINT" || !require("node:tty").isatty(0)) child.kill(signal);
    });
  }
  const child = require("node:child_process").spawn(path, args, { stdio: "inherit" });
  child.on("error", fail);
  child.on("exit", (status, signal) => {
    if (signal === null) process.exit(status);
    // For a signal that Node ignores, the status is the one that a shell would give.
    process.exitCode = 128 + require("node:os").constants.signals[signal];
    process.removeAllListeners(signal).kill(process.pid, signal);
  });
}

/** @param {string} program */
exports.launch = (program) => {
  try {
    const [path, args] = [locate(program), process.argv.slice(2)];
    // Node aborts if execve fails.
    accessSync(path, constants.X_OK);
    // From 22.15 on, Node can turn into the program.
    if (process.execve) process.execve(path, [path, ...args], process.env);
    else supervise(path, args);
  } catch (error) {
    fail(error);
  }
};
