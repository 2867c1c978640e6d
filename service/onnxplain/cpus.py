"""How many processors this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """Return the least of what its affinity and its cgroups' quotas allow, rounded up."""
    quotas = [quota for folder in _cgroups(root) if (quota := _quota(folder))]
    return min([os.process_cpu_count() or 1, *quotas])


def _cgroups(root: Path) -> Iterator[Path]:
    """Yield this process's cgroups and all above them. A container's own is at the top, whatever its listed path."""
    with suppress(OSError):  # Only Linux has them.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")  # Version 2 names no controllers.
                group = Path(path.lstrip("/"))
                yield from (mount / level for level in (group, *group.parents))


def _quota(cgroup: Path) -> int | None:
    """Version 2 has the quota and its period in one file, with `max` for none. Version 1 has two files, and -1."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            return math.ceil(int(quota) / int(period)) if quota.isdigit() else None
    return None
