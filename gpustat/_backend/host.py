"""The memory that this process may use."""

import os
import sys
from functools import cache
from pathlib import Path, PurePosixPath

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
UNLIMITED = 2**63 - 1

if sys.platform == "linux":
    import resource


@cache
def memory() -> int:
    """The machine's, or less in a container or a cluster's job, which would be killed beyond it."""
    if not hasattr(os, "sysconf"):
        return UNLIMITED
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # Version 1, or 2.
        for group in (PurePosixPath(path), *PurePosixPath(path).parents):
            file = GROUPS / controller / group.relative_to("/") / name
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)


def address_space() -> int:
    """What is left under `ulimit -v` and `ulimit -d`, beyond which an allocation fails."""
    if sys.platform != "linux":
        return UNLIMITED
    remaining = UNLIMITED
    for kind, column in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            pages = int(Path("/proc/self/statm").read_text().split()[column])
            remaining = min(remaining, max(limit - pages * resource.getpagesize(), 0))
    return remaining
