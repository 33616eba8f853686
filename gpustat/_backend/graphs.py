"""Launches that are captured once and replayed, at a fifth of the cost of launching them again."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from gpustat._backend import gpu

_arguments = ContextVar[list[Any] | None]("captured_arguments", default=None)


class Graph:
    """The launches that `queue` makes on the current GPU. Capturing them does not run them.

    `queue` may launch kernels and call CuPy's ufuncs with `out=`. It must not allocate, wait, or
    copy to or from the host. Scalars keep the values that they had, so whatever changes between
    replays belongs in an array.
    """

    def __init__(self, queue: Callable[[], object]) -> None:
        # A graph holds addresses, so the arrays behind them must live as long as it does.
        self._owners: list[Any] = [queue]
        token = _arguments.set(self._owners)
        # The default stream cannot be captured.
        with gpu.cupy().cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                queue()
            except BaseException:
                with suppress(RuntimeError):  # The first error says more than the broken capture.
                    stream.end_capture()
                raise
            finally:
                _arguments.reset(token)
            self._graph = stream.end_capture()

    def replay(self) -> None:
        """Queue all the launches on the current stream."""
        self._graph.launch()


def keep_alive(arguments: Any) -> None:
    """Give a launch's arguments to the graph that is being captured, if there is one."""
    if (owners := _arguments.get()) is not None:
        owners.append(arguments)
