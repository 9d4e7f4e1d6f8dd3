"""The client program for nats-py. See ../clients/mod.rs for what it must print."""

import asyncio
import json
import ssl
import sys

import nats.micro
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error, NoRespondersError
from nats.micro.request import Request

PATIENCE = 30


async def connect(url: str, password: str) -> Client:
    client = Client()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(sys.argv[3])

    async def on_error(error: Exception) -> None:
        """Failed dials are expected, and by default each prints a traceback."""

    async def on_reconnect() -> None:
        print("reconnected:", client._server_info["server_name"])

    async def on_lame_duck() -> None:
        print("lame duck")

    await client.connect(
        url,
        user="app",
        password=password,
        tls=tls,
        connect_timeout=PATIENCE,
        reconnect_time_wait=0,
        allow_reconnect=password != "wrong",
        error_cb=on_error,
        reconnected_cb=on_reconnect,
        lame_duck_mode_cb=on_lame_duck,
    )
    return client


async def echo(request: Msg) -> None:
    await request.respond(request.data)


async def double(request: Request) -> None:
    await request.respond(b"%d" % (2 * int(request.data)))


async def request_until_served(client: Client, subject: str) -> Msg:
    while True:
        try:
            return await client.request(subject, b"ping", PATIENCE)
        except NoRespondersError:
            await asyncio.sleep(0.01)


async def try_features(near: Client, far: Client) -> None:
    handled: list[Msg] = []
    draining = asyncio.Event()

    async def handle_late(message: Msg) -> None:
        await draining.wait()
        handled.append(message)

    greetings = await far.subscribe("greet.*")
    members = [await far.subscribe("jobs", "workers") for _ in range(2)]
    await far.subscribe("backlog", cb=handle_late)
    service = await nats.micro.add_service(far, name="calc", version="1.0.0")
    await service.add_endpoint(name="double", handler=double)
    await far.subscribe("far", cb=echo)
    # Once the last subscription is known across the route, all are.
    answer = await request_until_served(near, "far")

    # This client has one value for each header.
    await near.publish("greet.world", b"hello", headers={"Tag": "one,two"})
    message = await greetings.next_msg(PATIENCE)
    print("message:", message.subject, message.data.decode())
    print("headers:", (message.headers or {})["Tag"])

    print("request:", answer.data.decode())
    try:
        await near.request("nobody", b"", PATIENCE)
    except NoRespondersError:
        print("request to nobody: no responders")

    for subject in ["jobs", "backlog"] * 100:
        await near.publish(subject)
    # The answer proves that all of them have reached the far client.
    await near.request("far", b"", PATIENCE)
    shares = [member.pending_msgs for member in members]
    print(f"queue group: {sum(shares)} messages, {sum(map(bool, shares))} busy members")
    for member in members:
        await member.unsubscribe()

    found = json.loads((await near.request("$SRV.PING", b"", PATIENCE)).data)
    doubled = await near.request("double", b"21", PATIENCE)
    print("service:", found["name"], "answers", doubled.data.decode())

    asyncio.get_running_loop().call_soon(draining.set)
    await far.drain()
    print("drain:", len(handled), "messages")


async def main() -> None:
    try:
        await connect(sys.argv[1], "wrong")
    except Error as error:
        if "Authorization Violation" in str(error):
            print("wrong password: refused")
    near = await connect(sys.argv[1], "secret")
    await try_features(near, await connect(sys.argv[2], "secret"))

    await near.subscribe("echo", cb=echo)
    print("ready")
    while not near.is_closed:
        await asyncio.sleep(1)


asyncio.run(main())
