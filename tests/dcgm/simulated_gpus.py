"""The GPUs of simulated_nvml.c, which explains the notation, for tests and the stand-in."""

from dataclasses import dataclass

MIB = 1 << 20
CARD_SLICES = 7


@dataclass(frozen=True)
class Card:
    index: int
    hopper: bool

    @property
    def uuid(self):
        return f"GPU-00000000-0000-0000-{self.index:04}-000000000000"

    @property
    def power_w(self):
        return 300.0 + 10 * self.index

    @property
    def sm_percent(self):
        return 80 + self.index


@dataclass(frozen=True)
class Instance:
    card: Card
    position: int
    slices: int
    computes: int

    @property
    def nvml_id(self):
        return self.position + 3

    @property
    def sm_percent(self):
        return 10 + CARD_SLICES * self.card.index + self.position

    def uuid(self, compute=0):
        return f"MIG-00000000-0000-0000-{self.card.index:04}-{self.nvml_id:06}{compute:06}"


def parse(gpus: str) -> tuple[list[Card], list[Instance]]:
    cards, instances = [], []
    for index, word in enumerate(gpus.split()):
        model, _, layout = word.partition(":")
        cards.append(Card(index, model == "h100"))
        for position, size in enumerate(filter(None, layout.split(","))):
            slices, _, computes = size.partition("c")
            if slices != "0":  # only the stand-in knows 0: an instance that has been destroyed
                instances.append(Instance(cards[-1], position, int(slices), int(computes or 1)))
    return cards, instances
