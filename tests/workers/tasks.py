"""Tasks that misbehave, for a pool to run."""

import ctypes
import os
import time

from onnxplain.errors import Fault, InvalidRecords


def echo(models, *blobs, **arguments):
    print("noise on standard output")
    return [*blobs, repr(arguments).encode()]


def pid(models, seconds=0):
    time.sleep(seconds)
    return [str(os.getpid()).encode()]


def refuse(models):
    raise InvalidRecords([Fault("Wrong.", 3, "debt")])


def leak(models, value):
    raise ValueError(value)


def crash(models):
    ctypes.string_at(0)


def hang(models):
    ctypes.PyDLL(None).sleep(1000)  # native code that holds the interpreter's lock


def hog(models):
    return [bytearray(2**30)]
