"""Under `torchrun`, a notebook's kernel is no member of the team. It hands its networks to the lead, by a socket."""

import json
import os
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from paperkit.errors import PaperkitError
from paperkit.training.scheduling import Trainer
from paperkit.training.spec import RunSpec

_ADDRESS = "PAPERKIT_LEAD"


def has_lead() -> bool:
    return _ADDRESS in os.environ


def delegate(spec: RunSpec, report: Callable[[float], None]) -> None:
    with Client(os.environ[_ADDRESS]) as lead:
        _send(lead, spec.to_dict())
        while isinstance(news := json.loads(lead.recv_bytes()), float):
            report(news)
    if news is not None:
        raise (PaperkitError if news["is_for_users"] else RuntimeError)(news["error"])


@contextmanager
def serving(train: Trainer) -> Iterator[None]:
    """While the block runs, the processes that it starts have their networks trained here."""

    def serve() -> None:
        while True:
            with listener.accept() as kernel:
                try:
                    train(RunSpec.from_dict(json.loads(kernel.recv_bytes())), lambda share: _send(kernel, share))
                    _send(kernel, None)
                except PaperkitError as error:
                    _send(kernel, {"error": str(error), "is_for_users": True})
                except Exception:
                    _send(kernel, {"error": traceback.format_exc(), "is_for_users": False})

    with tempfile.TemporaryDirectory() as private, Listener(f"{private}/lead") as listener:
        os.environ[_ADDRESS] = f"{private}/lead"
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield
        finally:
            del os.environ[_ADDRESS]


def _send(connection: Connection, news: Any) -> None:
    connection.send_bytes(json.dumps(news).encode())
