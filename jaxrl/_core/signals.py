"""Lets work end in good order on Ctrl-C, `kill` or a closed terminal."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Iterator


@dataclasses.dataclass
class Deferral:
    """The signal that was `received`, if any, and a `note` for the exception that it raises."""

    received: int | None = None
    note: str | None = None


@contextlib.contextmanager
def handling(handler: Callable[[int], object], *names: str) -> Iterator[None]:
    """Of those signals, unless they are ignored, as under `nohup`. Only the main thread has any."""
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in (x for x in signal.Signals if x.name in names and is_main):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before = signal.signal(number, lambda number, _: handler(number))
                stack.callback(signal.signal, number, before)
        yield


@contextlib.contextmanager
def deferred(is_wanted: bool = True) -> Iterator[Deferral]:
    """Holds back a first SIGINT, SIGTERM or SIGHUP until the block ends. A second Ctrl-C is not."""
    deferral = Deferral()

    def hold(number: int) -> None:
        if deferral.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        deferral.received = number

    with handling(hold, *("SIGINT", "SIGTERM", "SIGHUP") * is_wanted):
        yield deferral
    if deferral.received:
        try:
            signal.raise_signal(deferral.received)
        except BaseException as error:
            if deferral.note:
                error.add_note(deferral.note)
            raise
