"""What the stand-in engine knows of its simulated GPUs: entities, and the value of each field."""

import struct
import time
from pathlib import Path

from tests.dcgm.simulated_gpus import CARD_SLICES, MIB, parse

GPU, GPU_INSTANCE, COMPUTE_INSTANCE = 1, 4, 5
INT_BLANK, DOUBLE_BLANK = 0x7FFFFFFFFFFFFFF0, 2.0**47
NOT_SUPPORTED = INT_BLANK + 2


class Node:
    def __init__(self, folder: Path):
        self._folder = folder
        self._gpus = None
        self.xids = []
        self.faults = {}

    def refresh(self):
        """Take up what the test has changed."""
        gpus = (self._folder / "gpus").read_text()
        if gpus != self._gpus:
            self._gpus = gpus
            self._number(*parse(gpus))
        path = self._folder / "faults"
        if path.exists():
            gpu, single_bit, double_bit, replays, xid = map(int, path.read_text().split())
            self.faults = {(gpu, 310): single_bit, (gpu, 311): double_bit, (gpu, 202): replays}
            if xid and (not self.xids or self.xids[-1][2] != xid):
                self.xids.append((gpu, time.time(), xid))

    def _number(self, cards, instances):
        """As DCGM does: by card, then from the smallest profile up."""
        self.cards = cards
        self.entities = {(GPU, card.index): (card, None, None) for card in cards}
        self.hierarchy = []
        for card in cards:
            own = sorted((i for i in instances if i.card == card), key=lambda i: i.slices)
            next_compute = CARD_SLICES * card.index
            for number, instance in enumerate(own, CARD_SLICES * card.index):
                entity = (GPU_INSTANCE, number)
                self._add(entity, (GPU, card.index), instance, None, instance.slices)
                for compute in range(instance.computes):
                    slices = instance.slices // instance.computes
                    self._add((COMPUTE_INSTANCE, next_compute), entity, instance, compute, slices)
                    next_compute += 1

    def _add(self, entity, parent, instance, compute, slices):
        self.entities[entity] = (instance.card, instance, compute)
        ids = (instance.card.index, instance.nvml_id, 2**32 - 1 if compute is None else compute)
        row = struct.pack(
            "4I128s5I", *entity, *parent, instance.card.uuid.encode(), *ids, 0, slices
        )
        self.hierarchy.append(row)

    def has_gpm(self, entity):
        return self.entities[entity][0].hopper

    def value(self, entity, field, at_s):
        card, instance, compute = self.entities[entity]
        sm = (instance or card).sm_percent
        if field > 1008:
            return INT_BLANK if instance else 100 * MIB
        if field > 1000:
            return {1001: sm + 5, 1002: sm}.get(field, sm / 2) / 100
        if field == 75:
            return self._mig_attributes(card)
        on_mig = self._on_mig(card)
        model = "Simulated H100" if card.hopper else "Simulated A100"
        return {
            50: f"{instance.slices}g.{10 * instance.slices}gb" if instance else model,
            52: card.index,
            54: instance.uuid(compute or 0) if instance else card.uuid,
            55: card.index,
            63: (9 if card.hopper else 8) << 16,
            69: CARD_SLICES if on_mig else 0,
            100: 1980,
            150: 60,
            155: card.power_w,
            156: int(at_s * 1000 % 1e10 * card.power_w),
            164: 700.0,
            203: NOT_SUPPORTED if on_mig else 90,
            204: NOT_SUPPORTED if on_mig else 30,
            250: 10240 * instance.slices if instance else 81920,
            252: 100 * sm,
            **{counter: self.faults.get((card.index, counter), 0) for counter in (202, 310, 311)},
        }.get(field, NOT_SUPPORTED)

    def _on_mig(self, card):
        return (GPU_INSTANCE, CARD_SLICES * card.index) in self.entities

    def _mig_attributes(self, card):
        sms_a_slice = 16 if card.hopper else 14
        rows = [
            struct.pack(
                "12x3I40x", part.nvml_id, compute, sms_a_slice * part.slices // part.computes
            )
            for owner, part, compute in self.entities.values()
            if owner == card and compute is not None
        ]
        return struct.pack("4xI56x", len(rows)) + b"".join(rows)
