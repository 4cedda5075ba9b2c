"""Follows jobgpu's advice for the next run, and prints what `compare` then says.

Run it as verdicts.py is run. Each pair of jobs does the same amount of work.

change  a ViT in FP32, the same in bfloat16, and that again with the request that `advise` gives
array   four short tasks one after another, and then all at once on one GPU
"""

import json
import shlex
import sys

from benchmarks.gpu import programs
from benchmarks.gpu.jobs import JOBGPU, OUTPUT, output_of, stored, submit, wait_for_end

TASKS = 4


def vit(items, *options):
    return [sys.executable, programs.__file__, "fp32_vit", "600", f"--items={items}", *options]


def run(name, command, *options, task=None):
    wait_for_end(job_id := submit(name, command, 8, *options))
    print(f"{name}, job {job_id}: {[finding.id for finding in stored(job_id, task).findings]}")
    return str(job_id)


def change(items=12_800):
    before = run("fp32", vit(items), "--time=2:00:00", "--mem=64G")
    after = run("bf16", vit(items, "--advised"), "--time=2:00:00", "--mem=64G")
    print(output_of(*JOBGPU, "compare", before, after))
    advice = json.loads(output_of(*JOBGPU, "advise", after, "--format=json"))
    request = [f"{line['option']}={line['value']}" for line in advice["lines"]]
    last = run("requested", vit(items, "--advised"), *request)
    print(*request, "gave:", (OUTPUT / f"requested-{last}.out").read_text().splitlines()[0])


def array(items=2560):
    task = vit(items, "--advised")
    apart = run("apart", task, f"--array=1-{TASKS}", task=TASKS)
    together = f"for n in $(seq {TASKS}); do {shlex.join(task)} & done; wait"
    print(output_of(*JOBGPU, "compare", apart, run("together", ["sh", "-c", together])))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("change", "array"):
        {"change": change, "array": array}[part]()
