"""PyTorch loads for the benchmarks on a real GPU: `python workloads.py NAME SECONDS [--steps]`."""

import sys
import time

import torch
from torch import nn

BF16 = {"device": "cuda", "dtype": torch.bfloat16}


def train(model, batch, pause_s=0.0):
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        time.sleep(pause_s)
        optimiser.zero_grad()
        model(batch).float().square().mean().backward()
        optimiser.step()

    return step


def resnet(pause_s=0.0):
    from torchvision.models import resnet50

    model = resnet50().to(**BF16, memory_format=torch.channels_last)
    batch = torch.randn(128, 3, 224, 224, **BF16).to(memory_format=torch.channels_last)
    return train(model, batch, pause_s)


def matmul():
    a, b = torch.randn(2, 8192, 8192, **BF16)
    return lambda: [a @ b for _ in range(20)]


def bursty():
    work = matmul()

    def step():
        repeat(work, 1)
        time.sleep(4)

    return step


def one_sm():
    return lambda: torch.cuda._sleep(200_000_000)


def tiny_kernels():
    x = torch.zeros(256, device="cuda")
    return lambda: [x.add_(1) for _ in range(2000)]


def transformer():
    layer = nn.TransformerEncoderLayer(2048, 16, 8192, batch_first=True)
    model = nn.TransformerEncoder(layer, 6).to(**BF16)
    return train(model, torch.randn(16, 1024, 2048, **BF16))


WORKLOADS = {
    "steady": resnet,
    "bursty": bursty,
    "starved": lambda: resnet(pause_s=0.25),
    "one_sm": one_sm,
    "matmul": matmul,
    "tiny_kernels": tiny_kernels,
    "transformer": transformer,
}


def repeat(step, seconds, tell=False):
    """Returns the steps done in a second. With `tell`, it prints when each ended."""
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        torch.cuda.synchronize()
        steps += 1
        if tell:
            print("step", time.time(), flush=True)
    return steps / (time.perf_counter() - start)


if __name__ == "__main__":
    repeat(WORKLOADS[sys.argv[1]](), float(sys.argv[2]), "--steps" in sys.argv)
