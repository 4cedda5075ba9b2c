"""Five workloads that had no part in setting the thresholds, and the verdict that each gets.

Run it as accuracy.py is run. For jobs under five minutes, lower findings.min_job_s.
"""

import argparse
import shlex
import subprocess

from benchmarks.gpu.jobs import JOBGPU, output_of, stored, submit, wait_for_end, workload

EXPECTED = {
    "unseen_transformer": None,
    "unseen_slow_loader": "starved",
    "unseen_small_lstm": "small_kernels",
    "unseen_offloading": "transfer_bound",
    "unseen_waiting_server": "holding_memory",
}


def run_ncu(suggestion, name):
    """The suggested sections, on a few kernels, with the card's clocks left alone."""
    words = shlex.split(suggestion)
    sections = [f"--section={words[n + 1]}" for n, word in enumerate(words) if word == "--section"]
    command = ["ncu", "--clock-control", "none", "--launch-count", "3", "--kill", "yes", *sections]
    done = subprocess.run([*command, *workload(name, 1)], capture_output=True, text=True)
    found = done.stdout.count("Section: ")
    print(f"  ncu {' '.join(sections)}: {found} sections, {done.stdout.count('n/a')} n/a")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=330)
    parser.add_argument("--show", action="store_true", help="print each job's report")
    options = parser.parse_args()
    for name, expected in EXPECTED.items():
        job_id = submit(name, workload(name, options.seconds))
        wait_for_end(job_id)
        findings = stored(job_id).findings
        verdict = next((each.id for each in findings if each.severity != "info"), None)
        listed = [f"{each.id}:{each.severity}" for each in findings]
        print(name, "RIGHT" if verdict == expected else "WRONG", f"expected {expected}:", *listed)
        if options.show:
            print(output_of(*JOBGPU, "show", str(job_id)))
        for finding in findings:
            suggestion = " ".join(finding.commands).replace("\\", " ")
            if "ncu " in suggestion:
                run_ncu(suggestion, name)


if __name__ == "__main__":
    main()
