// The client program for nats.js. See ../clients/mod.rs for what it must print.

import { setTimeout as sleep } from "node:timers/promises";

import { Svcm } from "@nats-io/services";
import { AuthorizationError, RequestError, connect, headers } from "@nats-io/transport-node";

/** @import { Msg, NatsConnection } from "@nats-io/transport-node" */

const [nearUrl, farUrl, caFile] = process.argv.slice(2);
const patience = { timeout: 30_000 };

/** @type {(servers: string, pass: string) => Promise<NatsConnection>} */
const logIn = (servers, pass) =>
  connect({ servers, user: "app", pass, tls: { caFile }, reconnectTimeWait: 50, ...patience });

/** @type {{callback: (error: Error | null, request: Msg) => void}} */
const echo = { callback: (_, request) => void request.respond(request.data) };

/** @type {(client: NatsConnection, subject: string, body?: string) => Promise<Msg | null>} */
const requestOrNobody = (client, subject, body) =>
  client.request(subject, body, patience).catch((error) => {
    if (error instanceof RequestError && error.isNoResponders()) return null;
    throw error;
  });

/**
 * @param {NatsConnection} near
 * @param {NatsConnection} far
 */
async function tryFeatures(near, far) {
  const greetings = far.subscribe("greet.*", { max: 1 });
  const members = [1, 2].map(() => far.subscribe("jobs", { queue: "workers" }));
  const backlog = far.subscribe("backlog");
  // @ts-expect-error This release of the package is typed for an earlier core.
  const service = await new Svcm(far).add({ name: "calc", version: "1.0.0" });
  service.addEndpoint("double", (_, request) => request.respond(`${2 * Number(request.string())}`));
  far.subscribe("far", echo);
  // Once the last subscription is known across the route, all are.
  let answer;
  while (!(answer = await requestOrNobody(near, "far", "ping"))) await sleep(10);

  const tags = headers();
  tags.append("Tag", "one");
  tags.append("Tag", "two");
  near.publish("greet.world", "hello", { headers: tags });
  for await (const message of greetings) {
    console.log("message:", message.subject, message.string());
    console.log("headers:", message.headers?.values("Tag").join());
  }

  console.log("request:", answer.string());
  if (!(await requestOrNobody(near, "nobody"))) console.log("request to nobody: no responders");

  for (let count = 0; count < 100; count++) {
    near.publish("jobs");
    near.publish("backlog");
  }
  // The answer proves that all of them have reached the far client.
  await near.request("far", "", patience);
  const shares = members.map((member) => member.getReceived());
  const busy = shares.filter(Boolean).length;
  console.log(`queue group: ${shares[0] + shares[1]} messages, ${busy} busy members`);

  /** @type {{name: string}} */
  const found = (await near.request("$SRV.PING", "", patience)).json();
  const doubled = await near.request("double", "21", patience);
  console.log("service:", found.name, "answers", doubled.string());

  const [handled] = await Promise.all([Array.fromAsync(backlog), far.drain()]);
  console.log(`drain: ${handled.length} messages`);
}

await logIn(nearUrl, "wrong").catch((error) => {
  if (error instanceof AuthorizationError) console.log("wrong password: refused");
});
const near = await logIn(nearUrl, "secret");
await tryFeatures(near, await logIn(farUrl, "secret"));

near.subscribe("echo", echo);
const events = near.status();
console.log("ready");
for await (const { type } of events) {
  if (type === "reconnect") console.log("reconnected:", near.info?.server_name);
  if (type === "ldm") console.log("lame duck");
}
