"""Calling jobgpu within the test's process."""

from click.testing import CliRunner

from jobgpu.cli import main


def jobgpu(*arguments, status=0, input=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
