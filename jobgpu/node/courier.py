"""Taking a node's records to the collector. It may hang or be killed at any point."""

import logging
from functools import partial
from pathlib import Path

from jobgpu.collector.receipt import ACCEPTED, Receipt
from jobgpu.collector.remote import send_records
from jobgpu.collector.spool import Batch, drain
from jobgpu.config import Config
from jobgpu.errors import JobgpuError
from jobgpu.files import write_atomically
from jobgpu.node.layout import NodeFiles

log = logging.getLogger(__name__)


def deliver(config: Config, files: NodeFiles) -> bool:
    """True when nothing is left to do."""
    try:
        if config.deliver_to == "local":
            return _collect_here(config, files)
        hand_over = copy_to_folder if config.deliver_to.startswith("/") else _send
        return not drain(files.outbox, partial(hand_over, config))["later"]
    except (JobgpuError, OSError) as error:
        log.warning("records wait in %s: %s", files.outbox, error)
        return False


def _collect_here(config: Config, files: NodeFiles) -> bool:
    # Only a node that is its own collector loads the database's code.
    from jobgpu.collector.passes import run_pass
    from jobgpu.node.steps import STEPS

    return run_pass(config, [files.outbox], STEPS).finished


def copy_to_folder(config: Config, batch: Batch) -> list[Receipt]:
    """Never makes the folder: where a mount is missing, nobody would look in the new one."""
    for path, body in batch.items():
        write_atomically(Path(config.deliver_to, path.name), body)
    return [ACCEPTED] * len(batch)


def _send(config: Config, batch: Batch) -> list[Receipt]:
    return send_records(config.collector, config.deliver_to, batch.values())
