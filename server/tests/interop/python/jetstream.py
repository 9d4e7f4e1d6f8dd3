"""The JetStream program for nats-py. See ../jetstream/mod.rs for what it must print."""

import asyncio
import sys
from collections.abc import Awaitable

import nats
from nats.js import JetStreamContext
from nats.js.api import StreamConfig
from nats.js.errors import APIError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

PATIENCE = 30


async def error_code(call: Awaitable[object]) -> int | None:
    try:
        await call
    except APIError as error:
        return error.err_code
    return None


async def message_count(js: JetStreamContext, stream: str) -> int:
    return (await js.stream_info(stream)).state.messages


async def try_streams(js: JetStreamContext) -> None:
    config = StreamConfig(name="ORDERS", subjects=["orders.>"])
    await js.add_stream(config)
    limit = (await js.update_stream(config, max_msgs=1000)).config.max_msgs
    names = ",".join(str(info.config.name) for info in await js.streams_info())
    print(f"streams: {names}, limited to {limit}")
    print("missing stream:", await error_code(js.stream_info("NONE")))

    for n in range(1, 101):
        await js.publish_async(f"orders.{n % 10}", b"%d" % n, headers={"Nats-Msg-Id": str(n)})
    await js.publish_async_completed()
    again = await js.publish("orders.7", b"7", headers={"Nats-Msg-Id": "7"})
    print(f"published again: sequence {again.seq}, duplicate {str(again.duplicate).lower()}")
    stale = js.publish("orders.1", headers={"Nats-Expected-Last-Sequence": "99"})
    print("wrong expectation:", await error_code(stale))

    last = await js.get_last_msg("ORDERS", "orders.3")
    print("last on orders.3:", (last.data or b"").decode())
    await js.purge_stream("ORDERS", subject="orders.0")
    print("purged:", 100 - await message_count(js, "ORDERS"))


async def try_consumers(js: JetStreamContext) -> JetStreamContext.PullSubscription:
    worker = await js.pull_subscribe("orders.>", "worker")
    for message in await worker.fetch(90, PATIENCE):
        if message.metadata.sequence.stream == 5:
            await message.nak()
        else:
            await message.ack_sync(PATIENCE)
    [retried] = await worker.fetch(1, PATIENCE)
    await retried.ack_sync(PATIENCE)
    print(f"redelivered: {retried.data.decode()}, delivery {retried.metadata.num_delivered}")
    info = await worker.consumer_info()
    assert info.delivered
    print(f"worker: {info.delivered.consumer_seq} deliveries, {info.num_ack_pending} open")

    ordered = await js.subscribe("orders.2", ordered_consumer=True)
    seen = [await ordered.next_msg(PATIENCE)]
    while seen[-1].metadata.num_pending:
        seen.append(await ordered.next_msg(PATIENCE))
    await ordered.unsubscribe()
    print("ordered:", ",".join(message.data.decode() for message in seen))
    return worker


async def try_bucket(js: JetStreamContext) -> KeyValue:
    bucket = await js.create_key_value(bucket="config", history=5)
    await bucket.put("a", b"1")
    revision = await bucket.update("a", b"2", 1)
    print(f"key: revision {revision} is {((await bucket.get('a')).value or b'').decode()}")
    try:
        await bucket.create("a", b"3")
    except KeyWrongLastSequenceError:
        print("existing key: refused")
    await bucket.delete("a")
    print("history:", len(await bucket.history("a")), "entries")
    await bucket.put("b", b"1")
    print("keys:", ",".join(await bucket.keys()))
    return bucket


async def try_objects(js: JetStreamContext) -> None:
    store = await js.create_object_store("files")
    content = (bytes(range(251)) * 12_000)[:3_000_000]
    await store.put("blob", content)
    copy = (await store.get("blob")).data or b""
    print(f"object: {len(copy)} bytes, intact {str(copy == content).lower()}")
    print("objects:", ",".join(info.name for info in await store.list()))
    await store.delete("blob")
    print("after deleting it:", await message_count(js, "OBJ_files"), "message")


async def main() -> None:
    async def on_error(error: Exception) -> None:
        """Failed dials are expected, and by default each prints a traceback."""

    client = await nats.connect(
        sys.argv[1],
        connect_timeout=PATIENCE,
        reconnect_time_wait=0.05,
        max_reconnect_attempts=-1,
        error_cb=on_error,
    )
    js = client.jetstream(timeout=PATIENCE)
    await try_streams(js)
    worker = await try_consumers(js)
    bucket = await try_bucket(js)
    await try_objects(js)

    async for entry in await bucket.watch("b"):
        # None marks the end of the values that were there at the start.
        if entry and entry.value:
            print("watch: b is", entry.value.decode())
            if entry.value == b"3":
                break
    [message] = await worker.fetch(1, PATIENCE)
    sequence, delivery = message.metadata.sequence.stream, message.metadata.num_delivered
    print(f"worker resumes: sequence {sequence}, delivery {delivery}")
    await client.close()


asyncio.run(main())
