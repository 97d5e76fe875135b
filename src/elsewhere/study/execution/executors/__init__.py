"""Where legs run: in this process, in a pool of others, or on a Ray cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import loky

from elsewhere.core.errors import InputError, require_count
from elsewhere.study.execution.executors.base import CPU, Executor
from elsewhere.study.execution.executors.local import InProcess, Pools
from elsewhere.study.plan import SMALL_ENCODERS, Plan
from elsewhere.tensors.devices import choose_devices

__all__ = ["CPU", "Executor", "as_jobs", "open_executor"]


def as_jobs(jobs: int | None) -> int | None:
    """None for the default, which scikit-learn's users write as -1."""
    if jobs in (None, -1):
        return None
    require_count("jobs", jobs)
    return jobs


@contextmanager
def open_executor(plan: Plan, jobs: int | None, device: str, ray: str | None = None) -> Iterator[Executor]:
    """By default there is a process for each core, and one for each GPU that is used."""
    worth_a_gpu = plan.encoder not in SMALL_ENCODERS
    jobs = as_jobs(jobs)
    manager: AbstractContextManager[Executor]
    if ray is not None:
        manager = _cluster(plan, str(ray), jobs, str(device), worth_a_gpu)
    else:
        gpus = [name for name in choose_devices(str(device), worth_a_gpu) if name != CPU]
        cores = jobs or loky.cpu_count()
        if cores == 1 and (jobs or len(gpus) < 2):
            manager = InProcess(dict.fromkeys([CPU, *gpus[:1]], 1))
        else:
            shares = {gpu: len(range(n, jobs or len(gpus), len(gpus))) for n, gpu in enumerate(gpus[:jobs])}
            manager = Pools({CPU: cores, **shares})
    with manager as executor:
        yield executor


def _cluster(plan: Plan, address: str, jobs: int | None, device: str, worth_a_gpu: bool) -> Executor:
    try:
        from elsewhere.study.execution.executors.cluster import Cluster
    except ModuleNotFoundError as error:
        raise InputError(
            "--ray needs Ray. Install it with the ray extra, in elsewhere's folder: pip install '.[ray]'"
        ) from error
    return Cluster(plan, address, jobs, device, worth_a_gpu)
