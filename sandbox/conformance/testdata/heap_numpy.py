"""Checks arrays while replacing them. Fresh zeros come from calloc, and resizing from mremap."""

import random
import zlib

import numpy as np
from protocol import serve


class Heap:
    def __init__(self):
        self.arrays = {}

    def put(self, value):
        self.value = value
        choices = random.Random(value)
        for _ in range(4):
            slots = choices.sample(range(64), 24)
            for slot in slots:
                self.arrays.pop(slot, None)
            for slot in slots:
                array = np.zeros(int(2 ** choices.uniform(6, 19)), dtype=np.uint64)
                assert not array.any(), "fresh memory is not zero"
                array += np.arange(array.size, dtype=np.uint64) * np.uint64(choices.getrandbits(63))
                self.arrays[slot] = array, zlib.crc32(array)
        for array, _ in choices.sample(list(self.arrays.values()), 8):
            size, tail = array.size, array[array.size // 4 :].copy()
            array.resize(size // 4, refcheck=False)
            array.resize(size, refcheck=False)
            array[size // 4 :] += tail
        # BLAS has a pool of threads, which must have been forked too.
        matrix = np.full((200, 200), 2.0)
        assert (matrix @ matrix == 800).all()

    def get(self):
        for slot, (array, checksum) in self.arrays.items():
            assert zlib.crc32(array) == checksum, f"array {slot} has changed"
        return self.value


serve(Heap())
