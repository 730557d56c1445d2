"""The commands: parse, call, print."""

import io
import os
import sys
from importlib import import_module

from transformers.utils import logging


def run(command: str, argv: list[str]) -> int:
    """Run a command. What the user can put right comes out as one line; MASKGAN_DEBUG=1 gives the traceback."""
    logging.disable_progress_bar()  # those for reading and writing weights
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # whatever the locale
    try:
        import_module(f"{__name__}.{command}").main(argv)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 141
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        if os.environ.get("MASKGAN_DEBUG"):
            raise
        print(f"maskgan {command}: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    return 0
