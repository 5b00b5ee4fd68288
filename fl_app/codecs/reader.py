"""Reading untrusted bytes."""

import struct

LENGTH = struct.Struct("<I")


class PayloadError(ValueError):
    """A payload that is damaged, too large, from a newer format, or for another reference."""


def with_length(data: bytes) -> bytes:
    return LENGTH.pack(len(data)) + data


class Reader:
    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, count: int) -> memoryview:
        if count > len(self.rest):
            raise PayloadError("the payload is malformed: a field runs past its end")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def byte(self) -> int:
        return self.take(1)[0]

    def length(self) -> int:
        return int(LENGTH.unpack(self.take(LENGTH.size))[0])

    def sized(self) -> memoryview:
        """A field written by `with_length`."""
        return self.take(self.length())

    def finish(self) -> None:
        if len(self.rest):
            raise PayloadError("the payload is malformed: bytes are left over")
