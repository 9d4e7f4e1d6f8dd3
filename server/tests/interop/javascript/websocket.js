// Serves websocket-page.js to Chromium, for the ws:// URL in the argument, and prints what it shows.

import { once } from "node:events";
import { createServer } from "node:http";

import { buildSync } from "esbuild";

import { withPage } from "./chromium.js";

const entryPoints = [`${import.meta.dirname}/websocket-page.js`];
const [script] = buildSync({ entryPoints, bundle: true, format: "esm", write: false }).outputFiles;

const site = createServer((request, response) => {
  const isScript = request.url === "/page.js";
  response.setHeader("Content-Type", isScript ? "text/javascript" : "text/html");
  response.end(isScript ? script.text : '<script type="module" src="/page.js"></script>');
});
await once(site.listen(0, "127.0.0.1").unref(), "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());

await withPage(async (page) => {
  await page.goto(`http://127.0.0.1:${port}/?server=${process.argv[2]}`);
  console.log(await page.getByText("subscribed").textContent());
  console.log(await page.getByText("received").textContent());
});
