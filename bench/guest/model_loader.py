"""Runs in the guest, and loads a safetensors model on request. It stays running, as its imports are slow there.

A request is a JSON line with a method and one path for each client. Its answer is a line with each client's time
and checksum, then "done N".
"""

import json
import multiprocessing
import sys
import time
import zlib
from pathlib import Path

import numpy
import safetensors.numpy

Tensors = dict[str, numpy.ndarray]
WAIT_SECONDS = 300


def load_by_mapping(path: str) -> Tensors:
    # Each tensor is copied out of the mapping, so all its page faults happen here.
    return safetensors.numpy.load_file(path)


def load_by_reading(path: str) -> Tensors:
    return safetensors.numpy.load(Path(path).read_bytes())


METHODS = {"mapping": load_by_mapping, "reading": load_by_reading}


def checksum(tensors: Tensors) -> int:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(tensor, zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), total))
    return total


def load_together(method: str, paths: list[str]) -> list[tuple[float, int]]:
    context = multiprocessing.get_context("fork")
    barrier, answers = context.Barrier(len(paths), timeout=WAIT_SECONDS), context.SimpleQueue()

    def load(path: str) -> None:
        try:
            barrier.wait()
            started = time.perf_counter()
            tensors = METHODS[method](path)
            seconds = time.perf_counter() - started
            # No checksum may take the processor from a client that is still loading.
            barrier.wait()
        except Exception:
            barrier.abort()
            raise
        answers.put((seconds, checksum(tensors)))

    loaders = [context.Process(target=load, args=(path,)) for path in paths]
    for loader in loaders:
        loader.start()
    for loader in loaders:
        loader.join()
    if any(loader.exitcode for loader in loaders):
        sys.exit("a client could not load the model")
    return [answers.get() for _ in paths]


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(load_together(request["method"], request["paths"])))
        print("done", request["number"], flush=True)
