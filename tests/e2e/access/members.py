"""The models of these tests, and loading one as another user."""

import os

from harness import (
    tensor,
)
from harness.rpc import enum_name

TENSORS = {"w": tensor(10_000)}
SECRET = {"the-secret": tensor(10_000, seed=5)}
LOWEST = -(2**31)
COPY = {"backing": "BACKING_COPY"}


def load_as(person, daemon, location, name="", source=None, **fields):
    """The last frame of the answer, and the bytes of the files that came with it."""
    with person.connect(daemon) as connection:
        load = {"source": {"location": str(location), **(source or {})}, **fields}
        connection.request(name, load=load)
        last = connection.answer()[-1]
        files = [os.pread(fd, os.fstat(fd).st_size, 0) for fd in connection.descriptors]
        return last, files


def denial(answer):
    last, files = answer
    assert (enum_name(last.error, "code"), files) == ("DENIED", []), last
    assert "the-secret" not in last.error.message
    return last.error.message
