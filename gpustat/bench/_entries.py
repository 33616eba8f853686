"""What a record is made of. The fields of these classes are the stored format."""

from dataclasses import dataclass, field

import numpy as np

from gpustat.bench import _formatting

STATUSES = "passed", "failed", "skipped", "cut short"


@dataclass(frozen=True)
class Hardware:
    """A device, and the most that it can do.

    Attributes
    ----------
    model : str
        The name of a CPU with its threads in use, or of a GPU with its memory.
    ceilings : dict of str to float
        The best rate that the device reached for "memory", "float64", "short" and "multiply", in
        bytes or operations a second. It is empty if no workload was timed on the device.

    Examples
    --------
    >>> from gpustat import bench
    >>> record = bench.run("bootstrap-mean", size="quick", rounds=1, device="cpu")
    >>> list(record.devices["cpu"].ceilings)
    ['memory', 'float64', 'short', 'multiply']
    """

    model: str
    ceilings: dict[str, float]


@dataclass(frozen=True)
class Measurement:
    """The times of one workload on one device.

    Attributes
    ----------
    name, family, description : str
        The workload's key in `WORKLOADS`, the part of the package that it times, and its job.
    device : str
        "cpu" or "cuda:N".
    amount : float
        The work that one call does.
    unit : str
        What `amount` counts, such as "steps".
    problem : str
        Empty, unless the answer was wrong or the call failed. There are then no times.
    demand : dict of str to float
        The bytes or operations that one call cannot do without, by the ceiling that limits them.
    seconds : list of float
        The time of a call in each round, from arrays on the host to results on the host.
    rates : dict of str to list of float
        For each ceiling, the rate that the device reached around each round.
    crowding : float
        The wall time of those readings divided by their threads' CPU time. It is 1 if no thread
        waited for a core.
    compile_seconds : float
        What the first call took beyond the median.
    transfer_seconds : float
        The part of a call that is spent on copies to and from a GPU.

    Examples
    --------
    >>> from gpustat import bench
    >>> job = bench.Measurement("job", "Mine", "A job", "cpu", 100, "steps", seconds=[1, 2, 4])
    >>> job.median, job.throughput
    (2.0, 50.0)
    """

    name: str
    family: str
    description: str
    device: str
    amount: float
    unit: str
    problem: str = ""
    demand: dict[str, float] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    rates: dict[str, list[float]] = field(default_factory=dict)
    crowding: float = 1
    compile_seconds: float = 0
    transfer_seconds: float = 0

    @property
    def median(self) -> float:
        """The seconds of the median round, or NaN if there is a problem."""
        return np.nan if self.problem else float(np.median(self.seconds))

    @property
    def throughput(self) -> float:
        """The units of work in a second, or NaN if there is a problem."""
        return self.amount / self.median

    @property
    def spread(self) -> float:
        """The interquartile range of the rounds, divided by their median."""
        if self.problem:
            return np.nan
        return np.ptp(np.quantile(self.seconds, [0.25, 0.75])) / self.median

    def __str__(self) -> str:
        heading = f"{self.description:<48}{self.device:<7}"
        if self.problem:
            return heading + self.problem.upper()
        rate = _formatting.rate(self.throughput, self.unit)
        return f"{heading}{_formatting.duration(self.median):>8}  {rate}"


@dataclass(frozen=True)
class Prediction:
    """What the simulator counted for one call of a workload, beside that call's time on a GPU.

    Both are for the quick size, at which a GPU spends most of a call waiting for the host.

    Attributes
    ----------
    launches, waits, copies : float
        The kernels that the host starts, the times that it blocks for them, and its transfers.
    bytes_up, bytes_down : float
        What those transfers move to the GPU and from it.
    overhead_seconds : float
        The host's own time plus the price of these requests beside an H100. It leaves out the
        time of the kernels.
    seconds : float
        What the call took on the record's GPU, or 0 if it was not timed.

    Examples
    --------
    >>> from gpustat import bench
    >>> prediction = bench.Prediction(2, 1, 3, 4000, 80, overhead_seconds=0.001, seconds=0.002)
    >>> prediction.seconds / prediction.overhead_seconds
    2.0
    """

    launches: float
    waits: float
    copies: float
    bytes_up: float
    bytes_down: float
    overhead_seconds: float
    seconds: float = 0


@dataclass(frozen=True)
class Figure:
    """One result of a benchmark, which may be a race against another program.

    Attributes
    ----------
    name : str
        The job. A name that starts with a space belongs to the figure before it.
    text : str
        The result in words and numbers.
    target : str
        What the benchmark aims for, or "none".
    is_met : bool
        Whether the result reaches the target.
    seconds, peer_seconds : float
        Our time and the other program's in a race, and otherwise 0.
    peer : str
        The other program's name.
    headline : str
        A short name of the job, if the README shows it.

    Examples
    --------
    >>> from gpustat import bench
    >>> print(bench.Figure("Peak memory", "3 MB", "5 MB", True))
    Peak memory: 3 MB
    """

    name: str
    text: str
    target: str = "none"
    is_met: bool = True
    seconds: float = 0
    peer: str = ""
    peer_seconds: float = 0
    headline: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.text}"


@dataclass(frozen=True)
class Outcome:
    """How a benchmark ended, or a stage of a GPU report.

    Attributes
    ----------
    name : str
        The benchmark or stage.
    status : {"passed", "failed", "skipped", "cut short"}
        A stage is cut short if its time ran out and nothing had failed until then.
    seconds : float
        How long a stage took.
    notes : list of str
        What ran, what failed, and what was left out.
    figures : list of Figure
        The results of a benchmark that passed.

    Examples
    --------
    >>> from gpustat import bench
    >>> print(bench.Outcome("check", "passed", 12, ["47 passed"]))
    check: passed, 12 s
      47 passed
    """

    name: str
    status: str
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def __str__(self) -> str:
        status = self.status.upper() if self.status in ("failed", "cut short") else self.status
        time = f", {_formatting.duration(self.seconds)}" if self.seconds else ""
        return "\n  ".join([f"{self.name}: {status}{time}", *self.notes, *map(str, self.figures)])
