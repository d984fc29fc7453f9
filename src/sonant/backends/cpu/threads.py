"""How many threads this process can really run at once."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

# Past this, a matmul has too few tasks to go round, and threads usually span sockets.
_MOST_USEFUL = 32
# On Arm, a core with less than this share of the best one's capacity is an efficiency core.
_PERFORMANCE_SHARE = 0.6


def default_threads(root: Path = Path("/")) -> int:
    """Physical performance cores that we may use, within any container's CPU quota.

    Every op waits for its slowest task, so efficiency cores and sibling threads add little.
    """
    count = {"darwin": _macos_cores, "win32": _windows_cores}.get(sys.platform)
    cores = (count() if count else _linux_cores(root)) or os.cpu_count() or 1
    # Rounded down, since spinning threads that overdraw a quota get throttled together.
    return max(1, int(min(cores, _MOST_USEFUL, *_quotas(root))))


def _macos_cores() -> int:
    """Level 0 is the fastest kind of core. Older systems have no levels."""
    sysctl = ctypes.CDLL(None).sysctlbyname
    for name in (b"hw.perflevel0.physicalcpu", b"hw.physicalcpu"):
        count, size = ctypes.c_int32(), ctypes.c_size_t(4)
        if sysctl(name, ctypes.pointer(count), ctypes.pointer(size), None, ctypes.c_size_t()) == 0:
            return count.value
    return 0


def _windows_cores() -> int:
    """Windows lists a record for each core, and the fastest have the highest efficiency class."""
    query = vars(ctypes)["windll"].kernel32.GetLogicalProcessorInformationEx
    relation_processor_core, size = 0, ctypes.c_uint32(1 << 16)
    records = ctypes.create_string_buffer(size.value)
    if not query(relation_processor_core, records, ctypes.pointer(size)):
        return 0
    classes, offset = [], 0
    while offset < size.value:
        _, length, _, efficiency_class = struct.unpack_from("<IIBB", records, offset)
        classes.append(efficiency_class)
        offset += length
    return classes.count(max(classes, default=0))


def _linux_cores(root: Path) -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    folders = {cpu: root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in allowed}
    # Only hybrid Intel chips have this list of their performance cores.
    allowed = allowed & _cpu_list(_read(root / "sys/devices/cpu_core/cpus")) or allowed
    capacities = {cpu: int(_read(folders[cpu] / "cpu_capacity") or 1) for cpu in allowed}
    least = _PERFORMANCE_SHARE * max(capacities.values(), default=0)
    fast = [cpu for cpu in allowed if capacities[cpu] >= least]
    return len({_read(folders[cpu] / "topology/thread_siblings_list") or cpu for cpu in fast})


def _cpu_list(text: str) -> set[int]:
    """Reads Linux's notation, such as 0-3,8."""
    ranges = [part.split("-") for part in text.split(",") if part]
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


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
