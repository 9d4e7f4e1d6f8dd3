// One page in the Chromium that is on the PATH.

import { execFileSync } from "node:child_process";

import { chromium } from "playwright-core";

/**
 * Runs `use` on a new page. An error that the page's own scripts do not catch fails the program.
 * @param {(page: import("playwright-core").Page) => Promise<void>} use
 */
export async function withPage(use) {
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  try {
    const page = await browser.newPage();
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => {
      console.error(error);
      process.exitCode = 1;
    });
    await use(page);
  } finally {
    await browser.close();
  }
}
