// The JetStream program for nats.js. See ../jetstream/mod.rs for what it must print.

import { AckPolicy, JetStreamApiError, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { connect } from "@nats-io/transport-node";

/** @import { Consumer } from "@nats-io/jetstream" */
/** @import { KV } from "@nats-io/kv" */

const patience = { timeout: 30_000 };
const client = await connect({
  servers: process.argv[2],
  reconnectTimeWait: 50,
  maxReconnectAttempts: -1,
  ...patience,
});
const [js, manager] = [jetstream(client, patience), await jetstreamManager(client, patience)];

/** @type {(call: Promise<unknown>) => Promise<number | string>} */
const errorCode = (call) =>
  call.then(
    () => "no error",
    (error) => (error instanceof JetStreamApiError ? error.code : String(error)),
  );

async function tryStreams() {
  await manager.streams.add({ name: "ORDERS", subjects: ["orders.>"] });
  const { config } = await manager.streams.update("ORDERS", { max_msgs: 1000 });
  const names = await Array.fromAsync(manager.streams.names());
  console.log(`streams: ${names}, limited to ${config.max_msgs}`);
  console.log("missing stream:", await errorCode(manager.streams.info("NONE")));

  const numbers = Array.from({ length: 100 }, (_, index) => index + 1);
  await Promise.all(numbers.map((n) => js.publish(`orders.${n % 10}`, `${n}`, { msgID: `${n}` })));
  const again = await js.publish("orders.7", "7", { msgID: "7" });
  console.log(`published again: sequence ${again.seq}, duplicate ${again.duplicate}`);
  const stale = js.publish("orders.1", "", { expect: { lastSequence: 99 } });
  console.log("wrong expectation:", await errorCode(stale));

  const last = await manager.streams.getMessage("ORDERS", { last_by_subj: "orders.3" });
  console.log("last on orders.3:", last?.string());
  const { purged } = await manager.streams.purge("ORDERS", { filter: "orders.0" });
  console.log("purged:", purged);
}

/** @returns {Promise<Consumer>} */
async function tryConsumers() {
  const config = { durable_name: "worker", ack_policy: AckPolicy.Explicit };
  await manager.consumers.add("ORDERS", config);
  const worker = await js.consumers.get("ORDERS", "worker");
  for await (const message of await worker.fetch({ max_messages: 90 })) {
    if (message.seq === 5) message.nak();
    else await message.ackAck(patience);
  }
  const retried = await worker.next();
  await retried?.ackAck(patience);
  console.log(`redelivered: ${retried?.string()}, delivery ${retried?.info.deliveryCount}`);
  const info = await worker.info();
  console.log(`worker: ${info.delivered.consumer_seq} deliveries, ${info.num_ack_pending} open`);

  const ordered = await js.consumers.get("ORDERS", { filter_subjects: ["orders.2"] });
  const seen = [];
  for await (const message of await ordered.consume()) {
    seen.push(message.string());
    if (message.info.pending === 0) break;
  }
  console.log(`ordered: ${seen}`);
  return worker;
}

/** @returns {Promise<KV>} */
async function tryBucket() {
  const bucket = await new Kvm(js).create("config", { history: 5 });
  await bucket.put("a", "1");
  const revision = await bucket.update("a", "2", 1);
  console.log(`key: revision ${revision} is ${(await bucket.get("a"))?.string()}`);
  await bucket.create("a", "3").catch(() => console.log("existing key: refused"));
  await bucket.delete("a");
  const history = await Array.fromAsync(await bucket.history({ key: "a" }));
  console.log(`history: ${history.length} entries`);
  await bucket.put("b", "1");
  console.log(`keys: ${await Array.fromAsync(await bucket.keys())}`);
  return bucket;
}

async function tryObjects() {
  const store = await new Objm(js).create("files");
  const content = Uint8Array.from({ length: 3_000_000 }, (_, index) => index % 251);
  await store.putBlob({ name: "blob" }, content);
  const copy = (await store.getBlob("blob")) ?? new Uint8Array();
  console.log(`object: ${copy.length} bytes, intact ${Buffer.compare(copy, content) === 0}`);
  console.log(`objects: ${(await store.list()).map((info) => info.name)}`);
  await store.delete("blob");
  const { state } = await manager.streams.info("OBJ_files");
  console.log(`after deleting it: ${state.messages} message`);
}

await tryStreams();
const worker = await tryConsumers();
const bucket = await tryBucket();
await tryObjects();

for await (const entry of await bucket.watch({ key: "b" })) {
  console.log(`watch: b is ${entry.string()}`);
  if (entry.string() === "3") break;
}
const next = await worker.next();
console.log(`worker resumes: sequence ${next?.seq}, delivery ${next?.info.deliveryCount}`);
await client.close();
