"""The choice of where units run: in this process, in a pool of others, or on a Ray cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import loky

from elsewhere.core.errors import InputError, how_to_install, require_count
from elsewhere.core.phrasing import option
from elsewhere.features.examples import SMALL_ENCODERS
from elsewhere.study.execution.executors import CPU, Executor, InProcess, Pools
from elsewhere.study.execution.units import Workload


def as_jobs(jobs: int | None) -> int | None:
    """Check a number of processes. Return None for the default, which scikit-learn's users write as -1."""
    if jobs in (None, -1):
        return None
    require_count("jobs", jobs)
    return jobs


@contextmanager
def open_executor(
    workload: Workload, jobs: int | None, device: str, ray: str | None = None
) -> Iterator[Executor]:
    """Yield the executor for a study, with `jobs` processes for the CPU and one for each GPU.

    A single job runs in this process. With `ray`, the cluster at that address runs the units.
    """
    worth_a_gpu = workload.problem.encoder not in SMALL_ENCODERS
    jobs = as_jobs(jobs)
    manager: AbstractContextManager[Executor]
    if ray is not None:
        manager = _cluster(workload, str(ray), jobs, str(device), worth_a_gpu)
    else:
        gpus = _gpus(str(device), worth_a_gpu)
        cores = jobs or loky.cpu_count()
        if cores == 1 and (jobs or len(gpus) < 2):
            manager = InProcess(dict.fromkeys([CPU, *gpus[:1]], 1))
        else:
            manager = Pools({CPU: cores, **dict.fromkeys(gpus, 1)})
    with manager as executor:
        yield executor


def _gpus(device: str, worth_a_gpu: bool) -> list[str]:
    """Return the names of the GPUs to train on."""
    if device == CPU or (device == "auto" and not worth_a_gpu):
        return []  # without waiting for PyTorch
    from elsewhere.core.devices import choose_devices

    return [name for name in choose_devices(device, worth_a_gpu) if name != CPU]


def _cluster(workload: Workload, address: str, jobs: int | None, device: str, worth_a_gpu: bool) -> Executor:
    try:
        from elsewhere.study.execution.cluster import Cluster
    except ModuleNotFoundError as error:
        raise InputError(f"{option('ray')} needs Ray. {how_to_install('ray')}") from error
    return Cluster(workload, address, jobs, device, worth_a_gpu)
