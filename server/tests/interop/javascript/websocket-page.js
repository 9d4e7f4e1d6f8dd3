// Runs in the browser: shouts back the first message on `to.page`, and shows it.

import { wsconnect } from "@nats-io/nats-core";

const servers = new URLSearchParams(location.search).getAll("server");
const client = await wsconnect({ servers, user: "app", pass: "secret" });
const messages = client.subscribe("to.page", { max: 1 });
await client.flush();
document.body.textContent = "subscribed";

for await (const message of messages) {
  const text = message.string();
  client.publish("from.page", text.toUpperCase(), { headers: message.headers });
  await client.flush();
  document.body.textContent = `received ${text.length} characters`;
}
