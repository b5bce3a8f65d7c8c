"""Calls into `models.forests`, in a process that has not imported torch."""

import os
import threading
import time
from importlib import import_module
from typing import Any

import loky

from paperkit.training.scheduling import quiet_restarts


def forests(function: str, *arguments: Any) -> Any:
    pool = loky.get_reusable_executor(1, timeout=30, initializer=_follow, initargs=(os.getpid(),))
    try:
        with quiet_restarts():
            return pool.submit(_call, function, arguments).result()
    except KeyboardInterrupt:
        pool.shutdown(kill_workers=True)
        raise


def _call(function: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(import_module("paperkit.models.forests"), function)(*arguments)


def _follow(parent: int) -> None:
    """End when the parent is killed, rather than compute for nobody."""

    def watch() -> None:
        while os.name != "posix" or os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
