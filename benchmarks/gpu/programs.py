"""Programs that had no part in setting any threshold: `python programs.py NAME SECONDS [--advised]`

Each was written to have one cause, which `expected` notes, and prints how many items it did in a
second. Models have random weights, and data is generated.
"""

import argparse
import io
import math
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

PROGRAMS = {}
DATA = Path("/var/tmp/jobgpu-programs")


def expected(answer, cores=8):
    """`answer` is a finding's id, a cause of `starved`, or None for a healthy program."""

    def note(program):
        PROGRAMS[program.__name__] = (program, answer, cores)
        return program

    return note


def trainer(model, precision="bfloat16"):
    import torch

    model = model.cuda()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step(batch):
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bfloat16"):
            output = model(batch.cuda(non_blocking=True))
        loss = getattr(output, "last_hidden_state", output).float().square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()
        return len(batch)

    return step


def vision(name, **options):
    import timm

    return trainer(timm.create_model(name), **options)


def images(count):
    import torch

    return torch.randn(count, 3, 224, 224, device="cuda")


def forever(step, *arguments):
    while True:
        yield step(*arguments)


def loaded(step, sample, workers, batch_size):
    from torch.utils.data import DataLoader

    kind = {"__len__": lambda _: 10**6, "__getitem__": lambda _, number: sample(number)}
    samples = type("Samples", (), kind)()
    for batch in DataLoader(samples, batch_size, num_workers=workers, pin_memory=True):
        yield step(batch)


@expected(None)
def vit_training(advised):
    return forever(vision("vit_large_patch16_224"), images(128))


@expected(None)
def heat_equation(advised):
    import cupy

    stencil = cupy.ElementwiseKernel(
        "raw float64 u, int32 n",
        "float64 v",
        "v = i < n || i >= (long)n * (n - 1) ? 0 : (u[i-1] + u[i+1] + u[i-n] + u[i+n]) / 4",
    )
    first, second = (cupy.random.rand(16384**2) for _ in range(2))
    while True:
        for _ in range(20):
            stencil(first, 16384, second)
            stencil(second, 16384, first)
        cupy.cuda.Device().synchronize()
        yield 40


@expected(None)
def well_fed_loader(advised):
    import torch

    train = vision("vit_base_patch16_224")

    def sample(_):
        return torch.randint(256, (3, 224, 224), dtype=torch.uint8)

    return loaded(lambda batch: train(batch.cuda(non_blocking=True) / 255), sample, 6, 256)


@expected("tensor_cores_unused")
def fp32_vit(advised):
    step = vision("vit_base_patch16_224", precision="bfloat16" if advised else "float32")
    return forever(step, images(128))


@expected("one_thread")
def tabular_mlp(advised):
    import torch
    from torch import nn

    layers = [
        part for _ in range(8) for part in (nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU())
    ]
    rows = torch.randn(4096 if advised else 32, 256, device="cuda")
    return forever(trainer(nn.Sequential(*layers)), rows)


@expected("one_thread")
def python_environment(advised):
    """Reinforcement learning, with its environment stepped in Python between the policy's calls."""
    import torch
    from torch import nn

    policy = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(12))).cuda().bfloat16()
    states = torch.randn(8192, 4096, device="cuda", dtype=torch.bfloat16)
    while True:
        with torch.no_grad():
            actions = policy(states)[:, 0].float().tolist()
        yield sum(1 for action in actions if sum((action * n) % 7 for n in range(40)) >= 0)


def spectrogram(_):
    import numpy
    import torch

    sound = numpy.random.rand(224, 2048)
    channels = [numpy.abs(numpy.fft.rfft(sound**power))[:, :224] for power in (1, 1.5, 2.5)]
    return torch.from_numpy(numpy.log1p(numpy.stack(channels))).float()


@expected("workers", cores=16)
def audio_loader(advised):
    return loaded(vision("convnext_base"), spectrogram, 14 if advised else 2, 64)


@expected("cores", cores=3)
def crowded_loader(advised):
    return loaded(vision("convnext_base"), spectrogram, 12, 64)


@expected("cpu_work")
def eigenvalues_on_the_cpu(advised):
    import torch

    step, batch = vision("vit_base_patch16_224"), images(256)
    features = torch.randn(4000, 4000, dtype=torch.float64, device="cuda" if advised else "cpu")
    while True:
        done = sum(step(batch) for _ in range(12))
        torch.linalg.eigvalsh(features.T @ features)[-1].item()
        yield done


@expected("reading")
def scattered_records(advised):
    import mmap
    import random

    import torch

    DATA.mkdir(exist_ok=True)
    path, size = DATA / "records", 1 << 28
    if not path.exists():
        path.write_bytes(os.urandom(1 << 20) * (size >> 20))
    file, block = os.open(path, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
    step, batch = vision("resnet50"), images(64)
    while True:
        for _ in range(16 * len(batch)):
            os.preadv(file, [block], 4096 * random.randrange(size // 4096))
        batch[0, 0, 0] = torch.frombuffer(block, dtype=torch.uint8)[:224] / 255
        yield step(batch)


@expected("writing")
def snapshots_of_a_field(advised):
    import cupy
    import numpy

    DATA.mkdir(exist_ok=True)
    field = cupy.random.rand(512, 512, 512, dtype="float32").astype("complex64")
    while True:
        steps = 3000 if advised else 150
        for _ in range(steps):
            field = cupy.fft.ifftn(cupy.fft.fftn(field))
        with open(DATA / "snapshot.npy", "wb") as file:
            numpy.save(file, field.get())
            os.fsync(file.fileno())
        yield steps


@expected("outside")
def remote_labels(advised):
    """Each round waits for the answer of a slow service."""
    step, batch = vision("vit_base_patch16_224"), images(256)
    ours, theirs = socket.socketpair()
    service = "import os, time\nwhile os.read(0, 1): time.sleep(2.5); os.write(1, b'.')"
    subprocess.Popen([sys.executable, "-c", service], stdin=theirs, stdout=theirs)
    while True:
        ours.send(b"?")
        ours.recv(1)
        yield sum(step(batch) for _ in range(10))


@expected("small_kernels")
def jax_pendulum(advised):
    import jax
    import jax.numpy as jnp

    def swing(state, _):
        angle, speed = state
        speed -= 1e-3 * jnp.sin(angle) + 1e-4 * (angle - jnp.roll(angle, 1))
        return (angle + 1e-3 * speed, speed), None

    def simulate(angle):
        return jax.lax.scan(swing, (angle, 0 * angle), length=20_000)[0][0]

    angles = jax.random.normal(jax.random.key(0), (4096 if advised else 1, 256))
    run = jax.jit(jax.vmap(simulate))
    return forever(lambda: len(run(angles).block_until_ready()))


@expected("one_thread")
def decoding_in_the_loop(advised):
    """A DataLoader with no workers, so that the training loop decodes its own images."""
    import numpy
    import torch
    from PIL import Image

    picture = io.BytesIO()
    Image.fromarray(numpy.random.randint(256, size=(500, 500, 3), dtype="uint8")).save(
        picture, "png"
    )

    def sample(_):
        pixels = numpy.array(Image.open(io.BytesIO(picture.getvalue())).resize((224, 224)))
        return torch.from_numpy(pixels.transpose(2, 0, 1).astype("float32") / 255)

    torch.set_num_threads(1)
    return loaded(vision("vit_base_patch16_224"), sample, 7 if advised else 0, 128)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PROGRAMS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--advised", action="store_true", help="with the report's advice followed")
    parser.add_argument("--items", type=float, default=math.inf, help="stop after so many")
    options = parser.parse_args()
    steps = PROGRAMS[options.name][0](options.advised)
    next(steps)
    start_s, items = time.perf_counter(), 0
    while time.perf_counter() - start_s < options.seconds and items < options.items:
        items += next(steps)
    print(f"items a second: {items / (time.perf_counter() - start_s):.1f}")
