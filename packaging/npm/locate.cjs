// Finds a program in the optional dependency that holds this platform's.
"use strict";

const { dirname, join } = require("node:path");
const { version, optionalDependencies } = JSON.parse(
  require("node:fs").readFileSync(join(__dirname, "package.json"), "utf8"),
);

const FROM_SOURCE = "With Rust, `cargo install --locked --path .` builds standpipe from its source.";

/** Whether this is a Linux whose C library is not glibc, such as Alpine with musl. */
function lacksGlibc() {
  if (process.platform !== "linux") return false;
  // The report would otherwise look up the name of every open socket's address.
  Object.assign(process.report, { excludeNetwork: true });
  const report = /** @type {{header: {glibcVersionRuntime?: string}}} */ (process.report.getReport());
  return !report.header.glibcVersionRuntime;
}

/**
 * The path of the program. Throws an error that says what to do if there is none that can run.
 * @param {string} program
 */
exports.locate = (program) => {
  const platform = `${process.platform}-${process.arch}`;
  const name = `standpipe-${platform}`;
  if (!(name in optionalDependencies)) {
    const built = Object.keys(optionalDependencies).map((each) => each.replace("standpipe-", ""));
    throw new Error(`there is no build for ${platform}, only for ${built.join(", ")}.`);
  }
  if (lacksGlibc()) {
    throw new Error(`the Linux build needs glibc, and this system has another C library. ${FROM_SOURCE}`);
  }
  let manifest;
  try {
    manifest = require.resolve(`${name}/package.json`);
  } catch {
    throw new Error(
      `the package ${name}, which holds the program, is not installed. It is an optional ` +
        "dependency: install standpipe again on this machine, without --omit=optional or --no-optional.",
    );
  }
  const found = require(manifest).version;
  if (found !== version) {
    throw new Error(`this is ${version}, but the package ${name} is ${found}: install standpipe again.`);
  }
  return join(dirname(manifest), "bin", program);
};
