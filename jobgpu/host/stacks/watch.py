"""The agent's side of stack reads: it starts a child for each second's looks, and never waits."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from jobgpu.host.stacks.look import Order, looks_at
from jobgpu.host.stacks.pacing import MOST_AT_ONCE, Budget, LookPace
from jobgpu.host.stacks.spy import find_py_spy
from jobgpu.model.parsing import parse_json
from jobgpu.model.stacks import Look, Unread
from jobgpu.system.children import fork, kill

_DEADLINE_S = 5.0
_MOST_CHILDREN = 2
_MOST_STUCK = 3
_MOST_ANSWER_BYTES = 1 << 14
_FIRST_REST_S, _LONGEST_REST_S = 1.0, 300.0
_RESTS: dict[Unread, float] = {"slow": _LONGEST_REST_S, "not_python": 15.0}
"""The longest rest after a failure of that kind."""
_Answer = Annotated[list[Look], Meta(max_length=MOST_AT_ONCE)]

log = logging.getLogger(__name__)


class Wanted(Struct, frozen=True):
    """A job that may be looked at, and what its least busy GPU did in the last reading."""

    order: Callable[[], Order]
    """Called only when a look is due, which is seldom."""
    work: float
    window_s: float
    ranks: int = 1


class _LookedAt:
    def __init__(self, pace: LookPace) -> None:
        self.pace = pace
        self.turn = 0
        self.rest_s = self.rests_until_s = self.looked_at_s = 0.0

    def note(self, looks: list[Look], now_s: float) -> None:
        """Rests for longer after each time that nothing could be read."""
        if not looks or any(look.place for look in looks):
            self.rest_s = 0.0
            return
        longest_s = _RESTS.get(looks[0].unread or "failed", _LONGEST_REST_S / 5)
        least_s = _LONGEST_REST_S / 10 if looks[0].unread == "slow" else 0.0
        self.rests_until_s = now_s + max(least_s, self.rest_s)
        self.rest_s = min(longest_s, max(_FIRST_REST_S, 2 * max(least_s, self.rest_s)))


class _Child(Struct):
    pid: int
    answer: int
    """The file in memory that it writes to."""
    run: str
    began_s: float
    killed: bool = False


class StackWatch:
    """Looks at the stacks of a node's jobs, within one budget for all of them."""

    def __init__(
        self, judged_from_s: float, look: Callable[[Order, str], list[Look]] = looks_at
    ) -> None:
        self._judged_from_s = judged_from_s
        self._look, self._py_spy = look, find_py_spy()
        self._jobs: dict[str, _LookedAt] = {}
        self._children: list[_Child] = []
        self._budget = Budget(judged_from_s)

    def tick(self, wanted: dict[str, Wanted], now_s: float) -> list[tuple[str, float, Look]]:
        """Starts the looks that are due. Returns those that came, each with its run and time."""
        if self._py_spy is None:
            return [(run, now_s, Look(unread="missing")) for run in wanted]
        looks = self._collect(now_s)
        for run, each in wanted.items():
            if run not in self._jobs:
                self._jobs[run] = _LookedAt(LookPace(self._judged_from_s))
            self._jobs[run].pace.note(each.work, each.window_s, each.ranks)
        due = {
            run: (now_s - job.looked_at_s) / job.pace.interval_s
            for run in wanted
            if (job := self._jobs[run]).pace.owed >= 1 and now_s >= job.rests_until_s
            if not any(child.run == run for child in self._children)
        }
        for run in sorted(due, key=due.__getitem__, reverse=True):
            stuck = sum(child.killed for child in self._children)
            room = len(self._children) - stuck < _MOST_CHILDREN and stuck < _MOST_STUCK
            if room and self._budget.allows(now_s) and (order := wanted[run].order()).pids:
                self._start(run, order, self._py_spy, now_s)
        return looks

    def is_looking_at(self, run: str) -> bool:
        """Whether an answer about a run is awaited."""
        return any(child.run == run and not child.killed for child in self._children)

    def forget(self, run: str) -> None:
        """Call when a run ends, so that no process of its user's outlives it."""
        self._jobs.pop(run, None)
        for child in self._children:
            if child.run == run and not child.killed:
                kill(child.pid)
                child.killed = True

    def reap(self) -> None:
        """Collects the children that were killed."""
        for child in [child for child in self._children if child.killed]:
            self._answer_of(child, child.began_s)

    def close(self) -> None:
        """Ends every child."""
        for run in list(self._jobs):
            self.forget(run)

    def _collect(self, now_s: float) -> list[tuple[str, float, Look]]:
        """Takes the answers of the children that have ended, and kills those that are late."""
        found = []
        for child in list(self._children):
            looks = self._answer_of(child, now_s)
            if looks is not None and (job := self._jobs.get(child.run)):
                job.note(looks, now_s)
                found += [(child.run, child.began_s + look.after_s, look) for look in looks]
        return found

    def _start(self, run: str, order: Order, py_spy: str, now_s: float) -> None:
        job = self._jobs[run]
        order = replace(order, turn=job.turn, count=job.pace.take())
        job.turn, job.looked_at_s = job.turn + order.count, now_s
        answer = None
        try:
            answer = os.memfd_create("looks")
            pid = fork(partial(self._write_looks, order, py_spy, answer), answer)
            self._children.append(_Child(pid, answer, run, now_s))
        except OSError as error:
            log.warning("stacks cannot be read for now: %s", error)
            job.rests_until_s = now_s + _LONGEST_REST_S
            if answer is not None:
                os.close(answer)

    def _write_looks(self, order: Order, py_spy: str, answer: int) -> bool:
        return os.write(answer, msgspec.json.encode(self._look(order, py_spy))) > 0

    def _answer_of(self, child: _Child, now_s: float) -> list[Look] | None:
        ended, _, usage = os.wait4(child.pid, os.WNOHANG)
        if not ended:
            if child.killed or now_s - child.began_s < _DEADLINE_S:
                return None
            kill(child.pid)
            child.killed = True
            return [Look(unread="slow")]
        self._children.remove(child)
        self._budget.pay(usage.ru_utime + usage.ru_stime)
        with open(child.answer, "rb") as file:
            file.seek(0)
            try:
                return None if child.killed else parse_json(file.read(_MOST_ANSWER_BYTES), _Answer)
            except ValueError:
                return [Look(unread="failed")]
