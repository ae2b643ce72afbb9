"""Work of several steps, side by side on the calling thread, whose planner and CUDA stream it uses."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import Any, TypeAlias, TypeVar

from .._operation import Operation, wait_any

_T = TypeVar("_T")
# It yields an operation, and gets back the value or the error. Unlike a coroutine, it needs no event loop.
Job: TypeAlias = Generator[Operation[Any], Any, _T]


def run_all(jobs: Iterable[Job[_T]], at_once: int = 256) -> list[_T]:
    """Gives the jobs' results in order. It takes a job only when there is room, and the first error ends them all."""
    waiting = enumerate(jobs)
    running: list[tuple[int, Job[_T], Operation[Any]]] = []
    results: dict[int, _T] = {}

    def advance(index: int, job: Job[_T], ended: Operation[Any] | None) -> None:
        try:
            try:
                value = None if ended is None else ended.wait()
            except Exception as raised:
                operation = job.throw(raised)
            else:
                operation = job.send(value)
            running.append((index, job, operation))
        except StopIteration as stopped:
            results[index] = stopped.value

    try:
        while True:
            while len(running) < at_once and (taken := next(waiting, None)):
                advance(*taken, None)
            if not running:
                return [results[index] for index in range(len(results))]
            advance(*running.pop(wait_any(operation for _, _, operation in running)))
    finally:
        for _, job, operation in running:
            operation.close()
            job.close()
