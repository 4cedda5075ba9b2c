"""Calling jobgpu within the test's process."""

import json
import os
import shutil

import pytest
from click.testing import CliRunner

from jobgpu.cli import main


def jobgpu(*arguments, status=0, input=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def needed(program):
    """The path of a program. Without it the test is skipped, or in CI fails."""
    found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is missing")
    return found


def as_json(*arguments, status=0):
    return json.loads(jobgpu(*arguments, "--format", "json", status=status).stdout)


def words_of(*arguments, status=0):
    """All that a command printed, on one line."""
    return " ".join(jobgpu(*arguments, status=status).output.split())
