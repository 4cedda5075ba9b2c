from typing import Annotated, Literal

from msgspec import Meta, Struct


class ReportConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Reports on jobs, and the templates of all output."""

    automatic: Literal["append", "file", "off"] = "append"
    """When a job ends: `append` its report to its output file, write it to a `file` beside that,
    or do nothing. A job opts out with `jobgpu:no-report` in its comment."""
    automatic_wait_s: Annotated[float, Meta(ge=0, le=3600)] = 30
    """How long the automatic report waits for the records of a job's other nodes."""
    templates_dir: str | None = None
    """A folder of the site's own templates. A file here replaces the shipped one of its name."""
    footer: str | None = None
    """A line at the end of each job's report, such as where to ask for help."""
