"""A device plugin with numbered GPUs that do not exist. A container finds its own in $GPUS."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

FOLDER = Path("/var/lib/kubelet/device-plugins")
SOCKET = FOLDER / "fake-gpus.sock"
GPUS = [b"gpu-%d" % number for number in range(int(os.environ["GPU_COUNT"]))]


def message(*fields, first=1):
    """Protobuf, for strings and messages under 128 bytes that are numbered in order."""
    return b"".join(bytes([n << 3 | 2, len(f)]) + f for n, f in enumerate(fields, first))


def list_and_watch(_request, _context):
    yield b"".join(message(message(gpu, b"Healthy")) for gpu in GPUS)
    threading.Event().wait()


def allocate(request, _context):
    """The kubelet asks for one container at a time."""
    given = b",".join(sorted(re.findall(rb"gpu-\d+", request)))
    return message(message(message(b"GPUS", given)))


def serve():
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    server.add_insecure_port(f"unix:{SOCKET}")
    server.start()
    with grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock") as kubelet:
        request = message(b"v1beta1", SOCKET.name.encode(), b"nvidia.com/gpu")
        kubelet.unary_unary("/v1beta1.Registration/Register")(request, wait_for_ready=True)
    return server


while True:
    server = serve()
    # A kubelet that starts removes every socket, and expects the plugins to register again.
    while SOCKET.exists():
        time.sleep(0.5)
    server.stop(0).wait()
