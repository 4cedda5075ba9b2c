"""A node's files. The folder is closed to all but its owner."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class NodeFiles:
    root: Path
    """`state_dir` and the Slurm node name."""

    @property
    def node(self) -> str:
        return self.root.name

    @property
    def events(self) -> Path:
        """One file for each call of a hook that the agent has yet to act on."""
        return self.root / "events"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def outbox(self) -> Path:
        """Records that the collector does not have yet."""
        return self.root / "outbox"

    @property
    def reports(self) -> Path:
        """Ended runs whose output files are still to get their reports."""
        return self.root / "reports"

    @property
    def socket(self) -> Path:
        return self.root / "agent.sock"

    @property
    def lock(self) -> Path:
        """Locked by the running agent, and holds its process id."""
        return self.root / "agent.pid"

    @property
    def log(self) -> Path:
        return self.root / "agent.log"

    def create(self) -> None:
        self.root.parent.mkdir(parents=True, exist_ok=True)
        for folder in (self.root, self.events, self.checkpoints, self.outbox, self.reports):
            folder.mkdir(mode=0o700, exist_ok=True)
        self.root.chmod(0o700)  # systemd may have made it, for the socket


def nodes_in(state_dir: Path) -> list[NodeFiles]:
    """Closed folders too, so that looking into one fails and does not find nothing."""
    return [NodeFiles(folder) for folder in sorted(state_dir.glob("*/"))]
