"""A worker whose handlers misbehave, for a pool to run."""

import ctypes
import os
import time
from typing import Any

from onnxplain import errors
from onnxplain.contract.messages import Done
from onnxplain.contract.packets import Message, Packet
from onnxplain.worker.confinement import start


class Echoed(Packet):
    blobs: list[bytes]
    arguments: dict[str, Any]


class Echo(Message[Echoed]):
    blobs: list[bytes] = []
    arguments: dict[str, Any] = {}


class Pid(Packet):
    pid: int


class AskPid(Message[Pid]):
    seconds: float = 0


class Refuse(Message[Done]):
    error: str


class Leak(Message[Done]):
    value: str


class Crash(Message[Done]): ...


class Hang(Message[Done]): ...


class Hog(Message[Done]): ...


def echo(models, message):
    print("noise on standard output")
    return Echoed(blobs=message.blobs, arguments=message.arguments)


def pid(models, message):
    time.sleep(message.seconds)
    return Pid(pid=os.getpid())


def refuse(models, message):
    raise getattr(errors, message.error).rebuilt("No.", [errors.Fault("Wrong.", 3, "debt")], "a_code_of_its_own", 418)


def leak(models, message):
    raise ValueError(message.value)


HANDLERS = [
    Echo.handled_by(echo),
    AskPid.handled_by(pid),
    Refuse.handled_by(refuse),
    Leak.handled_by(leak),
    Crash.handled_by(lambda *_: ctypes.string_at(0)),
    Hang.handled_by(lambda *_: ctypes.PyDLL(None).sleep(1000)),  # native code that holds the interpreter's lock
    Hog.handled_by(lambda *_: bytearray(2**30)),
]

if __name__ == "__main__" and (options := start()):
    from onnxplain.worker.loop import serve

    serve(HANDLERS, options)
