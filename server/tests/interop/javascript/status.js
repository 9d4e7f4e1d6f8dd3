// Watches the status page at the URL in the argument, and prints what a person would see there.

import { withPage } from "./chromium.js";

await withPage(async (page) => {
  /** @type {(state: string) => Promise<string>} */
  const peers = async (state) => {
    const nodes = await page.locator(`#mesh g[data-state=${state}]`).all();
    const names = await Promise.all(nodes.map((node) => node.getAttribute("data-peer")));
    return names.sort().join(" ");
  };
  const name = page.locator("#server-name");

  await page.goto(process.argv[2]);
  await page.locator("#health[data-state=healthy]").waitFor();
  await page.locator("#mesh g[data-state=healthy]").nth(1).waitFor();
  console.log(await name.textContent(), "is healthy, with routes to", await peers("healthy"));

  await page.locator("#messages .legend .in b", { hasText: /[1-9]/ }).waitFor();
  console.log("messages are coming in");

  const busiest = page.locator("#busiest td.name").first();
  console.log("busiest:", await busiest.textContent());
  console.log("elements in its name:", await busiest.locator("script, img").count());

  await page.locator("#mesh g[data-state=lost]").waitFor();
  await page.locator("#health[data-state=degraded]").waitFor();
  console.log(await name.textContent(), "is degraded, having lost", await peers("lost"));
});
