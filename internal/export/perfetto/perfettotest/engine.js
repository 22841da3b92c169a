// @ts-check
// Runs the engine of Perfetto's UI, a web worker in the current directory, with stdin and stdout as its message port.
"use strict";
const fs = require("node:fs");
const vm = require("node:vm");

const port = {
  /** @type {(message: {data: Uint8Array}) => void} */
  onmessage: () => {},
  /** @param {Uint8Array} reply */
  postMessage: (reply) => process.stdout.write(reply),
};

const worker = Object.assign(globalThis, {
  self: globalThis,
  location: { href: "" },
  importScripts: () => {},
  XMLHttpRequest: class {
    /** @type {(method: string, path: string) => void} */
    open = (_, path) => void Object.assign(this, { response: fs.readFileSync(path) });
    send() {}
  },
  /** @type {(message: {data: typeof port}) => void} */
  onmessage: () => {},
});
console.log = console.error;
const requests = new Uint8Array(fs.readFileSync(0));
// The engine does not signal readiness, but the event loop is not empty until it is ready.
process.once("beforeExit", () => port.onmessage({ data: requests }));
// The engine does not start if Node's `process` is in scope, so a parameter shadows it.
vm.runInThisContext(`(process) => {${fs.readFileSync("engine_bundle.js", "utf8")}\n}`)();
worker.onmessage({ data: port });
