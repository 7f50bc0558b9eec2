"""Prints each fact of Gangline's audit topic once, using nothing but aiokafka.

python examples/read_audit.py localhost:9092 [--topic gangline.audit] [--follow]
"""

import argparse
import asyncio
import json

from aiokafka import AIOKafkaConsumer, TopicPartition


async def main(servers: str, topic: str, follow: bool) -> None:
    partition = TopicPartition(topic, 0)
    # Delivery is at least once. A lasting reader would keep these in its database.
    seen: set[str] = set()
    async with AIOKafkaConsumer(bootstrap_servers=servers.split(",")) as consumer:
        consumer.assign([partition])
        await consumer.seek_to_beginning(partition)
        end = (await consumer.end_offsets([partition]))[partition]
        while follow or await consumer.position(partition) < end:
            event = json.loads((await consumer.getone()).value)
            if event["id"] not in seen:
                seen.add(event["id"])
                about = f"{event['subject']} #{event['number']}"
                print(event["time"], about, event["type"], event["data"]["message"], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print Gangline's audit topic.")
    parser.add_argument("servers", help="HOST:PORT[,HOST:PORT]")
    parser.add_argument("--topic", default="gangline.audit")
    parser.add_argument("--follow", action="store_true", help="wait for more")
    asyncio.run(main(**vars(parser.parse_args())))
