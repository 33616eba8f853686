"""Sends the pieces of a job to a Dask cluster, and sees that each comes back once."""

import pickle
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import settings
from gpustat._backend.dask import payloads, worker
from gpustat._backend.device import Device
from gpustat._errors import DeviceError

MAX_LOSSES = 5  # Of the shared data, with no piece finished in between.
_PIECES_PER_THREAD = 2  # One runs while the next travels.
_RECOUNT_SECONDS = 1


class Returned(NamedTuple):
    """A piece's arguments and their bytes, with its work's value and time."""

    arguments: tuple[Any, ...]
    sent: int
    value: Any
    seconds: float


class _Flight(NamedTuple):
    """A piece that has not come back, with the shared data it needs and the worker meant for it."""

    arguments: tuple[Any, ...]
    pickled: bytes
    shared: list[Any]
    address: str | None


class Dispatch:
    """One job on a cluster. Leaving the `with` block cancels whatever has not come back.

    Shared data go to one worker, and the others fetch them from it. They are not broadcast, since
    Dask's active memory manager drops every copy that no task is using. Dask would then favour the
    one worker that has the data, so each piece names the worker that it is meant for.

    Attributes:
        threads: Those of all the workers, which may come and go.
    """

    def __init__(self, cluster: settings.Cluster, work: Callable[..., Any], device: Device) -> None:
        self._cluster, self._client, self._asked = cluster, cluster.client, device.asked
        self._payload, self._large = payloads.pack(work, device)
        self._flying: dict[Any, _Flight] = {}
        self._workers: dict[str, int] = {}  # The threads at each address.
        self._loads: Counter[str | None] = Counter()  # The pieces in flight to each.
        self._shared: list[Any] = []
        self._losses, self._counted_at = 0, 0.0
        self.threads = 1

    def __enter__(self) -> "Dispatch":
        self._share()
        return self

    def __exit__(self, *_: object) -> None:
        for future in [*self._flying, self._shared[0]]:
            future.release()

    def results(self, pieces: Iterator[tuple[Any, ...]]) -> Iterator[Returned]:
        """In the order in which they finish. A piece is drawn only when a worker can take it."""
        from distributed import KilledWorker, as_completed

        finished = as_completed(loop=self._client.loop)
        while True:
            if time.monotonic() > self._counted_at + _RECOUNT_SECONDS:
                self._workers, self._counted_at = self._client.nthreads(), time.monotonic()
                self.threads = max(sum(self._workers.values()), 1)
            while len(self._flying) < _PIECES_PER_THREAD * self.threads:
                if (arguments := next(pieces, None)) is None:
                    break
                finished.add(self._submit(arguments, pickle.dumps(arguments, 5)))
            if not self._flying:
                return
            future = next(finished)
            arguments, pickled, shared, address = self._flying[future]
            self._loads[address] -= 1
            try:
                answer = future.result()
            except CancelledError as error:
                # Dask redoes the tasks of a dead worker, but not if the data died with it.
                if shared is self._shared:
                    self._note_loss(error)
                    self._share()
                finished.add(self._submit(arguments, pickled))
            except KilledWorker as error:
                raise DeviceError(
                    "every worker that took one piece of the job died; it may need more memory "
                    "than they have, and their logs will say"
                ) from error
            else:
                self._losses = 0
                yield Returned(arguments, len(pickled), *answer)
            del self._flying[future]
            future.release()

    def _submit(self, arguments: tuple[Any, ...], pickled: bytes) -> Any:
        import dask

        task = worker.serve, pickled, self._asked, settings.current().memory, *self._shared
        address = min(self._workers, key=lambda a: self._loads[a] / self._workers[a], default=None)
        self._loads[address] += 1
        # A piece's own rows go by way of the scheduler, which can then send them again.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            future = self._client.submit(
                *task,
                key=f"gpustat-{uuid.uuid4().hex}",
                workers=address,
                allow_other_workers=address is not None,
            )
        self._flying[future] = _Flight(arguments, pickled, self._shared, address)
        return future

    def _share(self) -> None:
        """Give the cluster the payload, and those large arrays that the last job did not leave."""
        while True:
            self._require_worker()
            held = self._cluster.held.copy()
            try:
                held = {
                    digest: held[digest]
                    if digest in held and held[digest].status == "finished"
                    else self._scatter(payloads.Bulk(np.array(data)))
                    for digest, data in dict(self._large).items()
                }
                self._shared = [self._scatter(self._payload), *(held[d] for d, _ in self._large)]
            except (OSError, CancelledError) as error:  # A worker died meanwhile.
                self._note_loss(error)
            else:
                self._cluster.held = held
                return

    def _scatter(self, value: Any) -> Any:
        return self._client.scatter(value, hash=False)

    def _require_worker(self) -> None:
        """A task waits for a worker that is still in a queue, and wakes an adaptive cluster."""
        version = _version_finder()
        ours, theirs = version(), self._client.submit(version, pure=False).result()
        if theirs != ours:
            raise DeviceError(
                f"a worker has gpustat-engine {theirs}, but this process has {ours}; "
                "install that version on every worker"
            )

    def _note_loss(self, error: BaseException) -> None:
        self._losses += 1
        self._cluster.held = {}
        if self._losses > MAX_LOSSES or self._client.status != "running":
            raise DeviceError(f"the cluster keeps losing the job's data: {error}") from error


def _version_finder() -> Callable[[], str]:
    """An inner function is sent whole, so it runs where the package is absent too."""

    def installed_version() -> str:
        try:
            return getattr(import_module("gpustat"), "__version__", "missing")
        except ImportError:
            return "missing"

    return installed_version


def thread_count(cluster: settings.Cluster) -> int:
    return max(sum(cluster.client.nthreads().values()), 1)
