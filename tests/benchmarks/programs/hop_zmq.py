"""The floor: blocking pyzmq and msgpack, through a broker that reads where each message goes."""

import asyncio
import multiprocessing
import sys

import msgpack
import zmq
from orders import PAYLOAD, serve

ADDRESS = f"ipc://{sys.argv[1]}/broker"


def dealer(name):
    socket = zmq.Context.instance().socket(zmq.DEALER)
    socket.set(zmq.ROUTING_ID, name)
    socket.connect(ADDRESS)
    return socket


def broker():
    socket, more = zmq.Context.instance().socket(zmq.ROUTER), int(zmq.SNDMORE)
    socket.bind(ADDRESS)
    for _ in range(4):  # until both peers are there
        socket.recv()
    socket.send_multipart([b"caller", b"go"])
    while True:
        socket.recv()
        frame = socket.recv()
        socket.send(msgpack.unpackb(frame)["to"], more)
        socket.send(frame)


def echo():
    (socket := dealer(b"echo")).send(b"here")
    while True:
        socket.send(msgpack.packb(msgpack.unpackb(socket.recv()) | {"to": b"caller"}))


async def hops(count, at_once):
    for number in range(count + at_once):
        if number >= at_once:
            assert msgpack.unpackb(caller.recv())["text"] == PAYLOAD
        if number < count:
            caller.send(msgpack.packb({"to": b"echo", "id": number, "text": PAYLOAD}))


if __name__ == "__main__":
    for role in broker, echo:
        multiprocessing.Process(target=role, daemon=True).start()
    (caller := dealer(b"caller")).send(b"here")
    caller.recv()
    asyncio.run(serve(hops))
