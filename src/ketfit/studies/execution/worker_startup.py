"""Initialization of a worker process. It precedes the numerical imports, so it has none."""

import atexit
import gc
import os
import threading
import time

import psutil


def initialize_worker(parent_pid: int) -> None:
    # Imports create many long-lived objects, which the garbage collector would keep scanning.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """Without this, the workers of a killed study hold their memory for five more minutes."""
    while parent_pid in [process.pid for process in psutil.Process().parents()]:
        time.sleep(1)
    os._exit(1)
