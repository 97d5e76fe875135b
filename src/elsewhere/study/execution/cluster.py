"""Running units on a Ray cluster. Splits and snapshots travel through Ray, so nodes share no files."""

import logging
import site
import socket
import sys
import sysconfig
from concurrent.futures import Future
from importlib.metadata import version
from types import ModuleType
from typing import Any, Self
from urllib.parse import urlsplit

import ray

from elsewhere.core.errors import InputError
from elsewhere.core.phrasing import option
from elsewhere.study.execution.executors import CPU, Executor
from elsewhere.study.execution.prepared import PreparedSplit
from elsewhere.study.execution.units import Outcome, Workload, WorkUnit, run_unit

GPU = "cuda"
RETRIES = 10
CONNECT_SECONDS = 10


class Cluster(Executor):
    """Runs units as Ray tasks. It connects to the cluster unless the caller already has."""

    def __init__(
        self, workload: Workload, address: str, jobs: int | None, device: str, worth_a_gpu: bool
    ) -> None:
        if device not in ("auto", CPU, GPU):
            raise InputError(f"With {option('ray')}, the device is auto, cpu or cuda, not {device!r}.")
        super().__init__({CPU: 1})
        self.cores = 1
        self.address, self.jobs, self.device, self.worth_a_gpu = address, jobs, device, worth_a_gpu
        self.modules, self.version = _users_modules(workload), version("elsewhere")
        self.pending: dict[Future[Outcome], Any] = {}
        self.connects = not ray.is_initialized()

    def __enter__(self) -> Self:
        if self.connects:
            _connect(self.address)
        for module in self.modules:
            ray.cloudpickle.register_pickle_by_value(module)
        has_gpus = ray.cluster_resources().get("GPU", 0) >= 1
        if self.device == GPU and not has_gpus:
            self.__exit__()
            raise InputError(f"The cluster at {self.address} has no GPU. Use {option('device', 'auto')}.")
        if self.device == GPU or (self.device == "auto" and self.worth_a_gpu and has_gpus):
            self.places[GPU] = 1
        return self

    def __exit__(self, *error: object) -> None:
        for module in self.modules:
            ray.cloudpickle.unregister_pickle_by_value(module)
        if self.connects:
            ray.shutdown()
        else:
            for task in self.pending.values():
                ray.cancel(task, force=True)

    def precision(self) -> str:
        """Return `mixed` on any GPU, since the driver cannot see the cards. Older ones emulate it."""
        return "mixed" if self.uses_gpus else "full"

    def slots(self) -> dict[str, int]:
        """Return the cluster's size now, since nodes come and go. A GPU's unit takes a core too."""
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0)) if self.uses_gpus else 0
        counts = {CPU: int(resources.get("CPU", 0)) - gpus, GPU: gpus}
        return {place: max(min(counts[place], self.jobs or counts[place]), 1) for place in self.places}

    def share(self, prepared: PreparedSplit) -> Any:
        """Put a prepared split into Ray's object store."""
        return ray.put(prepared)

    def submit(self, place: str, prepared: Any, unit: WorkUnit) -> Future[Outcome]:
        """Start a unit as a Ray task."""
        task = _run.options(num_gpus=int(place == GPU)).remote(prepared, unit, place, self.version)
        future: Future[Outcome] = task.future()
        self.pending[future] = task
        return future

    def result(self, future: Future[Outcome]) -> Outcome:
        """Return a unit's outcome, and explain a failure that lies with the cluster."""
        del self.pending[future]
        try:
            return future.result()
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, InputError):
                raise cause from None
            if isinstance(error, ray.exceptions.RayTaskError) and "No module named" not in str(error):
                raise
            raise InputError(
                f"The cluster could not run a trial: {str(error).strip().splitlines()[-1]} Every node needs "
                "the same Python and packages. The same command goes on where this one stopped."
            ) from error


# Without max_calls, Ray would replace the worker, and import PyTorch again, after each unit on a GPU.
@ray.remote(num_cpus=1, max_retries=RETRIES, max_calls=0)
def _run(prepared: PreparedSplit, unit: WorkUnit, device: str, expected: str) -> Outcome:
    if version("elsewhere") != expected:
        raise InputError(f"{socket.gethostname()} has elsewhere {version('elsewhere')}, not {expected}.")
    return run_unit(prepared, unit, device)


def _connect(address: str) -> None:
    """Connect to a cluster. The port is tried first, since Ray would wait minutes for a dead address."""
    try:
        if address != "auto":
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("give HOST:PORT, or auto on a node of the cluster")
            socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Ray cluster at {address!r}: {error}. Start one with: ray start --head"
        ) from error


def _users_modules(workload: Workload) -> list[ModuleType]:
    """Return the modules with a user's own methods and layers, which the nodes may not have."""
    encoder = workload.problem.encoder
    layers = [] if isinstance(encoder, str) else list(encoder.modules())
    objects = [*layers, *(each for candidate in workload.methods for each in candidate.learner.authored)]
    names = {kind.__module__ for each in objects for kind in type(each).__mro__}
    modules = [sys.modules[name] for name in sorted(names) if name.partition(".")[0] != "elsewhere"]
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return [m for m in modules if (file := getattr(m, "__file__", None)) and not file.startswith(installed)]
