"""What a user should know, though nothing failed. It reaches stderr unless the logger `paperkit` is set otherwise."""

import logging

from paperkit.events.display import printable


def notify(text: str) -> str:
    logging.getLogger("paperkit").warning(printable(text))
    return text
