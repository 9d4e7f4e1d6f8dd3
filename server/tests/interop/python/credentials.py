"""Logs in with a credentials file, and prints who the server takes it for."""

import asyncio
import sys

from nats.aio.client import Client

PATIENCE = 30


async def main() -> None:
    client = Client()
    await client.connect(sys.argv[1], user_credentials=sys.argv[2], connect_timeout=PATIENCE)
    reply = await client.request("$SYS.REQ.USER.INFO", timeout=PATIENCE)
    print(reply.data.decode())
    await client.close()


asyncio.run(main())
