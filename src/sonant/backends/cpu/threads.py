"""How many threads this process can really run at once."""

import os
from collections.abc import Iterator
from pathlib import Path

# Frames are bound by memory bandwidth well before this.
_MOST_USEFUL = 8


def default_threads(root: Path = Path("/")) -> int:
    """Physical cores that we may use, within any container's CPU quota."""
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
    else:
        allowed = set(range(os.cpu_count() or 1))
    topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {_read(root / topology.format(cpu)) or str(cpu) for cpu in allowed}
    # Rounded down, since spinning threads that overdraw a quota get throttled together.
    return max(1, int(min(len(cores), _MOST_USEFUL, *_quotas(root))))


def _quotas(root: Path) -> Iterator[float]:
    """In CPUs, for this process's control groups (v1 and v2) and their ancestors."""
    for line in _read(root / "proc/self/cgroup").splitlines() or ["0::/"]:
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / ancestor
            limit = _read(folder / "cpu.max").split() or [
                _read(folder / "cpu.cfs_quota_us"),
                _read(folder / "cpu.cfs_period_us"),
            ]
            if len(limit) == 2 and all(map(str.isdigit, limit)):
                yield int(limit[0]) / int(limit[1])


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
