"""Reading one device through NVML."""

import math
import time
from typing import Any

import pynvml

from jobgpu.gpu.cycles import Moment, by_time, moment_of
from jobgpu.gpu.nvml.gpm import FIELDS, Gpm
from jobgpu.gpu.nvml.inventory import Found, Probes, memory_of, optional
from jobgpu.model.metrics import METRICS, NO_DATA, NOT_SUPPORTED
from jobgpu.model.reading import Incident, Process, Reading

_VIOLATIONS = {
    "throttled_power_s": pynvml.NVML_PERF_POLICY_POWER,
    "throttled_thermal_s": pynvml.NVML_PERF_POLICY_THERMAL,
    "throttled_hardware_s": pynvml.NVML_PERF_POLICY_BOARD_LIMIT,
}
_ECC = {
    "ecc_corrected": pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
    "ecc_uncorrected": pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
}

_STALE_S = 2.0
YOUNG_S = 120.0
"""Until a run is this old, one second of it can move its means by a point."""
_DRAIN_INTERVAL_S, _BUFFER_S = 10.0, 14.0
_AGREES_WITHIN = 0.01  # a poll that misses a short stall is too high by up to this


class DeviceWatch:
    """Reads one device through NVML, for as long as any run has it."""

    def __init__(self, found: Found, now_s: float) -> None:
        self.device, self._handle, self._card = found
        self.incidents: list[Incident] = []
        self._probes = Probes()
        self._young_until_s = now_s + YOUNG_S
        self._process_stamp_us = int(time.time() * 1e6)
        # On GH200 and GB200 the card's memory is a NUMA node, and the system's pages count as used.
        self._shares_memory = optional(pynvml.nvmlDeviceGetNumaNodeId, self._card) is not None
        mig = self.device.mig
        instance_id = mig.gpu_instance_id if mig else None
        self._gpm: Gpm | None = (
            optional(Gpm, self._card, instance_id) if self.device.has_gpm else None
        )
        self._moment: Moment | None = None
        if self._gpm:
            self._gpm.read(now_s)
        if mig:
            self._probes.reasons |= dict.fromkeys(("gpu_util", "memory_util"), NOT_SUPPORTED)
        self._buffer = None if mig else UtilBuffer(self._card, self._probes, time.time())

    def read(self, now_s: float, *, counters: bool, gpm: bool) -> Reading:
        """Makes a reading of what the device did since the last one."""
        values, polled = self._polled_values()
        before, self._moment = self._moment, moment_of(polled, values.get("sm_clock_mhz"))
        missing = {} if self._gpm else dict.fromkeys(FIELDS, NOT_SUPPORTED)
        if self._gpm and gpm:
            profiled, missing = self._gpm.read(now_s)
            values |= by_time(profiled, before, self._moment)
        elif self._gpm:
            self._gpm.skip(now_s, stay_ready=now_s < self._young_until_s)
        if self._buffer:
            counted = values.get("graphics_active")
            if (
                util := self._buffer.mean(time.time(), polled, counted, drain=counters)
            ) is not None:
                values["gpu_util"] = util
        reasons = self._probes.reasons | missing
        processes = self._processes()
        if self._shares_memory:
            values.pop("memory_used_bytes", None)
            held = [process.memory_bytes for process in processes or ()]
            if processes is not None and None not in held:
                values["memory_used_bytes"] = sum(filter(None, held))
        if self._probes.lost:
            message = "The card has fallen off the bus."
            self.incidents.append(Incident(kind="health", message=message, serious=True))
            self._probes.lost = False
        incidents, self.incidents = tuple(self.incidents), []
        return Reading(
            source="nvml",
            values=values,
            missing={name: reasons.get(name, NO_DATA) for name in METRICS if name not in values},
            processes=processes,
            counters=self._counters() if counters else {},
            incidents=incidents,
        )

    def close(self) -> None:
        """Frees what the driver holds for the profiling metrics."""
        if self._gpm:
            self._gpm.close()

    def _polled_values(self) -> tuple[dict[str, float], float | None]:
        """The values of this moment, and apart from them its GPU-Util."""
        ask, card = self._probes.ask, self._card
        rates = ask("memory_util", pynvml.nvmlDeviceGetUtilizationRates, card)
        polled = None if rates is None else rates.gpu / 100
        memory = ask("memory_used_bytes", memory_of, self._handle)
        power_mw = ask("power_w", pynvml.nvmlDeviceGetPowerUsage, card)
        sensor, clock = pynvml.NVML_TEMPERATURE_GPU, pynvml.NVML_CLOCK_SM
        values = {
            "memory_util": None if rates is None else rates.memory / 100,
            "memory_used_bytes": None if memory is None else memory.used,
            "power_w": None if power_mw is None else power_mw / 1000,
            "temperature_c": ask("temperature_c", pynvml.nvmlDeviceGetTemperature, card, sensor),
            "sm_clock_mhz": ask("sm_clock_mhz", pynvml.nvmlDeviceGetClockInfo, card, clock),
        }
        return {name: value for name, value in values.items() if value is not None}, polled

    def _processes(self) -> tuple[Process, ...] | None:
        ask, handle = self._probes.ask, self._handle
        # Before driver 510 these are absent, and their unversioned names then raise no NVMLError.
        compute = ask("compute", pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle)
        if compute is None:
            return None
        graphics = ask("graphics", pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, handle) or []
        mps = ask("mps", pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, handle) or []
        memory = {process.pid: process.usedGpuMemory for process in (*graphics, *mps, *compute)}
        utils = self._process_utils() if len(memory) > 1 else {}
        return tuple(Process(pid, used, utils.get(pid)) for pid, used in memory.items())

    def _process_utils(self) -> dict[int, float]:
        call = pynvml.nvmlDeviceGetProcessUtilization
        samples = self._probes.ask("utils", call, self._handle, self._process_stamp_us) or []
        self._process_stamp_us = int(time.time() * 1e6)
        by_pid: dict[int, list[int]] = {}
        for sample in samples:
            if sample.smUtil <= 100:
                by_pid.setdefault(sample.pid, []).append(sample.smUtil)
        return {pid: sum(utils) / len(utils) / 100 for pid, utils in by_pid.items()}

    def _counters(self) -> dict[str, float]:
        ask, card = self._probes.ask, self._card
        energy_mj = ask("energy_j", pynvml.nvmlDeviceGetTotalEnergyConsumption, card)
        totals = {
            "energy_j": None if energy_mj is None else energy_mj / 1000,
            "pcie_replays": ask("pcie_replays", pynvml.nvmlDeviceGetPcieReplayCounter, card),
        }
        for name, policy in _VIOLATIONS.items():
            status = ask(name, pynvml.nvmlDeviceGetViolationStatus, card, policy)
            totals[name] = None if status is None else status.violationTime / 1e9
        for name, kind in _ECC.items():
            call = pynvml.nvmlDeviceGetTotalEccErrors
            totals[name] = ask(name, call, card, kind, pynvml.NVML_VOLATILE_ECC)
        return {name: total for name, total in totals.items() if total is not None}


class UtilBuffer:
    """Works out one card's GPU-Util from the driver's buffer and from polls.

    Reading the buffer takes 3 ms, and a poll next to nothing. So once a run is long enough for a
    second not to matter, polls stand in, and what they got wrong is made up after the next drain.
    Times are the wall clock's, as the driver's stamps are.
    """

    def __init__(self, card_handle: Any, probes: Probes, now: float) -> None:
        self._card = card_handle
        self._probes = probes
        self._young_until = now + YOUNG_S
        self._read_at = self._drained_at = now
        self._guessed_s = 0.0
        self._owed_s = 0.0

    def mean(
        self, now: float, polled: float | None, counted: float | None = None, *, drain: bool
    ) -> float | None:
        """The GPU-Util since the last call, corrected for what earlier polls got wrong.

        A poll stands for a long window only if it agrees with `counted`, the share of that window
        in which the card's own counter saw a kernel.
        """
        window_s, self._read_at = now - self._read_at, now
        span_s, long = now - self._drained_at, window_s > _STALE_S
        apart = math.inf if polled is None or counted is None else abs(polled - counted)
        broken = window_s <= 0 or span_s > _BUFFER_S  # by a gap, or a step of the clock
        if broken or (long and apart <= _AGREES_WITHIN):
            self._drained_at, self._guessed_s, self._owed_s = now, 0.0, 0.0
            return polled
        due = drain or long or now < self._young_until or span_s >= _DRAIN_INTERVAL_S
        if due or polled is None or polled > 1:
            true = held_mean(self._samples(), self._drained_at, now)
            guessed_s, self._guessed_s, self._drained_at = self._guessed_s, 0.0, now
            if true is None:
                return polled
            self._owed_s += true * span_s - guessed_s
        else:
            self._guessed_s += polled * window_s
            self._owed_s += polled * window_s
        value = min(1.0, max(0.0, self._owed_s / window_s))
        self._owed_s -= value * window_s
        return value

    def _samples(self) -> list[tuple[float, float]]:
        kind, since = pynvml.NVML_GPU_UTILIZATION_SAMPLES, self._drained_at - _STALE_S
        call = pynvml.nvmlDeviceGetSamples
        answer = self._probes.ask("gpu_util", call, self._card, kind, int(since * 1e6))
        samples = answer[1] if answer else []
        return [(each.timeStamp / 1e6, each.sampleValue.uiVal / 100) for each in samples]


def held_mean(samples: list[tuple[float, float]], start: float, end: float) -> float | None:
    """The mean of (time, value) pairs that each stand until the next. None if they are stale."""
    valid = sorted(sample for sample in samples if sample[0] <= end and sample[1] <= 1)
    if not valid or valid[-1][0] < end - _STALE_S:
        return None
    total, until = 0.0, end
    for at, value in reversed(valid):
        total += value * (until - max(at, start))
        until = max(at, start)
    return min(1.0, (total + valid[0][1] * (until - start)) / (end - start))
