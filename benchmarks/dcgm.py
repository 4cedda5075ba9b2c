"""jobgpu's real hooks and agent against a real DCGM host engine, over simulated GPUs.

Run as root, with DCGM installed: JOBGPU_TEST_DCGM=/usr python -m benchmarks.dcgm COMMAND
"""

import random
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

import click

from tests.dcgm.engine import REAL_DCGM, Engine
from tests.dcgm.node import Node
from tests.lab import wait_until

EIGHT_GPUS = " ".join(["h100"] * 8)
EIGHT_SPLIT_GPUS = " ".join(["h100:1,1,1,1,1,1,1"] * 8)

# What a site's own hooks do. `stats -e` turns on accounting mode, which a simulated card ignores.
DCGMI_PROLOG = """
group=$($DCGMI group $HOST -c "job-$JOB" -a "$GPUS" | awk '/created group/ {print $NF}')
echo "$group" > "$STATE/group-$JOB"
$DCGMI stats $HOST -g "$group" -e
$DCGMI stats $HOST -g "$group" -s "$JOB"
$HEALTH $DCGMI health $HOST -g "$group" -s pmt
$HEALTH $DCGMI health $HOST -g "$group" -c
"""
DCGMI_EPILOG = """
read -r group < "$STATE/group-$JOB"
$HEALTH $DCGMI health $HOST -g "$group" -c
$DCGMI stats $HOST -x "$JOB"
$DCGMI stats $HOST -v -j "$JOB" > "$STATE/stats-$JOB"
$DCGMI stats $HOST -r "$JOB"
$DCGMI group $HOST -d "$group"
"""


@click.group()
def main():
    if not REAL_DCGM:
        raise click.ClickException("set JOBGPU_TEST_DCGM to DCGM's prefix, such as /usr")


def timed_ms(action, *arguments):
    began_s = time.perf_counter()
    action(*arguments)
    return 1000 * (time.perf_counter() - began_s)


def dcgmi_hook(engine, script, job, gpus, health):
    env = {
        "DCGMI": f"{REAL_DCGM}/bin/dcgmi",
        "HOST": f"--host {engine.config.address}",
        "STATE": str(engine.folder),
        "JOB": str(job),
        "GPUS": ",".join(map(str, gpus)),
        "HEALTH": "" if health else ":",
    }
    subprocess.run(["/bin/sh", "-ec", script], env=env, check=True, stdout=subprocess.DEVNULL)


@main.command()
@click.option("--jobs", default=30)
@click.option("--gpus", default=1)
def hooks(jobs, gpus):
    """Prolog plus epilog, in turn with dcgmi scripts that have an engine of their own."""
    with Engine(EIGHT_GPUS) as ours, Engine(EIGHT_GPUS) as theirs, Node(ours) as node:
        uuids = {card.index: card.uuid for card in ours.cards[:gpus]}
        cold_ms = timed_ms(node.prolog, 0, uuids)
        node.epilog(0)
        times = {"jobgpu": [], "dcgmi, the same steps": [], "dcgmi, no health checks": []}
        for job in range(1, jobs + 1):
            node.records(job)  # its delivery is not to be timed as part of anybody's hook
            prolog_ms = timed_ms(node.prolog, job, uuids)
            if not ours.has_record(f"jobgpu-{job}"):
                raise click.ClickException("the prolog returned without starting DCGM's job stats")
            time.sleep(0.2)
            times["jobgpu"].append(prolog_ms + timed_ms(node.epilog, job))
            node.records(job + 1)
            for name, health in (
                ("dcgmi, the same steps", True),
                ("dcgmi, no health checks", False),
            ):
                prolog_ms = timed_ms(dcgmi_hook, theirs, DCGMI_PROLOG, job, uuids, health)
                time.sleep(0.2)
                epilog_ms = timed_ms(dcgmi_hook, theirs, DCGMI_EPILOG, job, uuids, health)
                times[name].append(prolog_ms + epilog_ms)
    for name, values in times.items():
        low, median, high = statistics.quantiles(values)
        click.echo(f"{name}: median {median:.0f} ms, quartiles {low:.0f} to {high:.0f}")
    click.echo(f"a prolog that starts the agent: {cold_ms:.0f} ms")


@main.command()
@click.option("--jobs", default=200)
def churn(jobs):
    """Many overlapping jobs, the agent killed under every tenth. What does the engine keep?"""
    chance, running, kills, orphans = random.Random(1), {}, 0, 0
    with Engine(EIGHT_GPUS) as engine, Node(engine) as node:
        for job in range(jobs):
            card = chance.choice(engine.cards)
            if card in running:
                node.epilog(running.pop(card))
            node.prolog(job, {card.index: card.uuid})
            running[card] = job
            if job % 10 == 9:
                node.kill_agent()
                kills += 1
                orphans += engine.has_record(f"jobgpu-{job}")
                node.epilog(running.pop(card))
        for job in running.values():
            node.epilog(job)
        records = node.records(jobs)
        sampled = engine.sampled([(1, card.index) for card in engine.cards])
        held = engine.holdings([f"jobgpu-{job}" for job in range(jobs)])
    click.echo(
        f"{len(records)} records of {jobs} jobs; {kills} kills, {orphans} leaving a job record"
    )
    click.echo(f"the engine holds {held or 'nothing'} of ours and samples {len(sampled)} GPUs")


@main.command()
@click.option("--seconds", default=20)
@click.option("--nvml/--no-nvml", default=True)
def mig(seconds, nvml):
    """56 MIG jobs at once."""
    with Engine(EIGHT_SPLIT_GPUS) as engine, Node(engine, nvml=nvml) as node:
        instances = dict(enumerate(engine.instances))
        began_s, ended_s = {}, {}
        for job, instance in instances.items():
            began_s.setdefault(instance.card, time.time())
            node.prolog(job, {job: instance.uuid()})
        groups = len(engine.groups())
        time.sleep(seconds)
        for job, instance in instances.items():
            node.epilog(job)
            ended_s[instance.card] = time.time()
        records = node.records(len(instances))
        held = engine.holdings([f"jobgpu-{job}" for job in instances])
    own, shares, energy = 0, Counter(), Counter()
    for job, instance in instances.items():
        (summary,), card = records[job].summaries, instance.card
        right = abs(summary.mean("sm_active") - instance.sm_percent / 100) < 1e-6
        own += right and summary.source == "dcgm" and summary.device.uuid == instance.uuid()
        shares[card] += summary.share
        energy[card] += summary.energy_j / (card.power_w * (ended_s[card] - began_s[card]))
    click.echo(f"{own} of {len(instances)} jobs have their own figure from DCGM; {groups} groups")
    click.echo(f"a card's shares add up to at most {max(shares.values()):.4f}")
    click.echo(f"its jobs have at most {max(energy.values()):.4f} of its energy in their span")
    click.echo(f"afterwards the engine holds {held or 'nothing'} of ours")


@main.command()
@click.option("--freeze", is_flag=True, help="Freeze the engine instead of killing it.")
def outage(freeze):
    """A job whose engine is away for its middle 10 s."""
    with Engine("h100") as engine, Node(engine) as node:
        node.prolog(0, {0: engine.cards[0].uuid})  # so that starting the agent is not counted
        node.epilog(0)
        node.prolog(1, {0: engine.cards[0].uuid})
        for change in (engine.freeze, engine.thaw) if freeze else (engine.kill, engine.start):
            time.sleep(10)
            change()
        time.sleep(10)
        node.epilog(1)
        record = node.records(2)[1]
        wait_until(lambda: not engine.holdings(["jobgpu-1"]), "the engine to hold nothing")
    (summary,), elapsed_s = record.summaries, record.end - record.start
    click.echo(f"{elapsed_s:.1f} s, by source {summary.sources_s}")
    for name in ("gpu_util", "sm_active"):
        click.echo(f"{name}: {elapsed_s - summary.metrics[name].measured_s:.1f} s unmeasured")


def cpu_s(pids):
    tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def pss_mb(pids):
    lines = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1000


@main.command()
@click.option("--gpus", default=8)
@click.option("--split", is_flag=True, help="Seven MIG jobs on each card.")
@click.option("--seconds", default=60)
def cost(gpus, split, seconds):
    """CPU and memory of the agent and its reader, with a job on every device."""
    with Engine(EIGHT_SPLIT_GPUS if split else EIGHT_GPUS) as engine, Node(engine) as node:
        uuids = [instance.uuid() for instance in engine.instances if instance.card.index < gpus]
        for job, uuid in enumerate(uuids or [card.uuid for card in engine.cards[:gpus]]):
            node.prolog(job, {job: uuid})
        time.sleep(8)  # past the first snapshot and its delivery
        pids = node.pids()
        before_s = cpu_s(pids)
        time.sleep(seconds)
        percent = 100 * (cpu_s(pids) - before_s) / seconds / gpus
        click.echo(f"{percent:.2f} % of a core for each GPU, {pss_mb(pids):.1f} MB (PSS)")


if __name__ == "__main__":
    main()
