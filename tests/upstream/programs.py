"""Finds other people's real programs, where it is safe to run them."""

import os
import socket
from pathlib import Path

from services.common.errors import SetupError

SETTING = "TIDEMARK_TEST_PROGRAMS"
MANUAL = "docs/internals/testing.md#the-real-programs"


def real_programs():
    """Gives the path of a file or folder, by its name in the folder of real programs."""
    if not (folder := os.environ.get(SETTING)):
        raise SetupError(f"Set {SETTING} to the folder of real programs. See {MANUAL}.")
    if not Path(folder).is_dir():
        raise SetupError(f"{SETTING} is {folder}, which is no folder. See {MANUAL}.")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SetupError(
            "The real programs listen on every interface. Run this in a network namespace that "
            f"has only loopback. See {MANUAL}."
        )

    def find(name):
        if not (path := Path(folder, name).resolve()).exists():
            raise SetupError(f"{folder} lacks {name}. See {MANUAL}.")
        return path

    return find
