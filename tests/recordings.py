"""Runs of any length, made from the recordings as the agent would have read them."""

import json
from functools import cache
from itertools import cycle
from pathlib import Path

from jobgpu.gpu.trace import load_trace
from jobgpu.model.reading import Reading
from jobgpu.model.summariser import Summariser
from jobgpu.system.files import TRACES_DIR
from tests.builders import card

_EXPECTED = json.loads((Path(__file__).parent / "data" / "traces-expected.json").read_text())
_POLLS_A_READING = 5  # about a second


def _merged(polls):
    window_s = sum(poll.window_s for poll in polls)
    last = polls[-1].reading
    values = {
        name: sum(poll.reading.values[name] * poll.window_s for poll in polls) / window_s
        for name in last.values
    }
    return window_s, Reading(source="nvml", values=values, processes=last.processes)


@cache
def _readings(name):
    """A recording's steady part, or as `NAME:start` all that comes before it."""
    name, _, start = name.partition(":")
    limits = _EXPECTED[name]
    first_s, last_s = limits["loop_start_s"], limits["loop_end_s"]
    first_s, last_s = (0, first_s) if start else (first_s, last_s)
    polls, now_s = [], 0.0
    for poll in load_trace(TRACES_DIR / f"{name}.csv"):
        now_s += poll.window_s
        if first_s < now_s <= last_s:
            polls.append(poll)
    return [
        _merged(polls[n : n + _POLLS_A_READING]) for n in range(0, len(polls), _POLLS_A_READING)
    ]


def steady_readings(phase):
    if isinstance(phase, str):
        return _readings(phase)
    processes = _readings("training")[0][1].processes if phase.get("memory_used_bytes") else ()
    return [(1.0, Reading(source="nvml", values=phase, processes=processes))]


def played(*phases, device=None, running=False, **fields):
    """Each phase is (seconds, what): a recording's name, fixed values, or None for no readings."""
    device = device or card()
    summariser = Summariser(device=device, **{"share": device.share, **fields})
    now_s = 0.0
    for seconds, phase in phases:
        end_s = now_s + seconds
        for window_s, reading in cycle(steady_readings(phase) if phase else []):
            if now_s >= end_s:
                break
            window_s = min(window_s, end_s - now_s)
            now_s += window_s
            summariser.add(reading, now_s, window_s)
        now_s = end_s
    return summariser.summary(running_at_s=now_s if running else None)
