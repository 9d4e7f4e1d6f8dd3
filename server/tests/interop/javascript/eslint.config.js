// For every script in the repository: the status page's, and the programs in this folder.

import js from "@eslint/js";
import globals from "globals";

const inBrowser = ["server/src/**/*.js", "**/websocket-page.js"];

export default [
  js.configs.recommended,
  { files: inBrowser, languageOptions: { globals: globals.browser } },
  { ignores: inBrowser, languageOptions: { globals: globals.node } },
];
