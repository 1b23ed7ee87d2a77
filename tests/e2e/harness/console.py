"""weightctl as a process of its own, on pipes or a terminal."""

import contextlib
import os
import select
import subprocess

from demo.daemon import TIMEOUT
from google.protobuf import json_format

from harness.programs import program


@contextlib.contextmanager
def running(runtime_dir, *arguments, **options):
    command = [program("weightctl"), "--runtime-dir", runtime_dir, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def run(runtime_dir, *arguments):
    with running(runtime_dir, *arguments, text=True) as process:
        output, errors = process.communicate(timeout=TIMEOUT)
        return process.returncode, output, errors


def read_until(descriptor, ending):
    seen = b""
    while ending not in seen:
        assert select.select([descriptor], [], [], TIMEOUT)[0], seen
        byte = os.read(descriptor, 1)
        assert byte, seen
        seen += byte
    return seen.decode()


def as_json(message):
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
