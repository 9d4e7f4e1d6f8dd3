// Logs in with a credentials file, and prints who the server takes it for.

import { readFileSync } from "node:fs";

import { connect, credsAuthenticator } from "@nats-io/transport-node";

const [servers, file] = process.argv.slice(2);
const patience = { timeout: 30_000 };

const authenticator = credsAuthenticator(readFileSync(file));
const client = await connect({ servers, authenticator, ...patience });
console.log((await client.request("$SYS.REQ.USER.INFO", "", patience)).string());
await client.close();
