"""Runs ``python -m eigenfit`` inside this process, which saves importing the libraries again."""

import io
import runpy
import signal
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_eigenfit(*words):
    """An exception that the command does not handle reaches the caller."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in "12")
    status, handler = 0, signal.getsignal(signal.SIGTERM)
    arguments = patch("sys.argv", ["eigenfit", *map(str, words)])
    try:
        with arguments, redirect_stdout(stdout), redirect_stderr(stderr):
            runpy.run_module("eigenfit", run_name="__main__")
    except SystemExit as end:
        status = end.code or 0
    finally:
        signal.signal(signal.SIGTERM, handler)
    return Finished(status, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())
