"""Runs a native decoder in a process of its own. Some end the process at a damaged file, and it may be a station's."""

import subprocess
import sys

from trt3dad.errors import ScanError

MAX_DECODING_S = 120
_PROGRAM = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_DATA, ({most_bytes}, {most_bytes}))
data, answer = sys.stdin.buffer.read(), open(os.dup(1), "wb")
os.dup2(2, 1)  # decoders complain on standard output
{statements}
answer.write(decoded)
answer.close()
"""


def decode_apart(statements: str, data: bytes, most_bytes: int) -> bytes:
    """`statements` are Python that makes the bytes `decoded` from `data`, within this much memory."""
    command = [sys.executable, "-c", _PROGRAM.format(statements=statements, most_bytes=most_bytes)]
    try:  # not from the working folder, whose files Python would import
        done = subprocess.run(command, input=data, capture_output=True, check=True, cwd="/", timeout=MAX_DECODING_S)
    except subprocess.TimeoutExpired as error:
        raise ScanError(f"decoding it takes over {MAX_DECODING_S} s; export less of it") from error
    except subprocess.CalledProcessError as error:
        raise ScanError("it is damaged or cut short, or too large for its decoder; copy or export it again") from error
    return done.stdout
