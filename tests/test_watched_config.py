"""Settings that a long-lived process follows."""

import pytest

from jobgpu.config import WatchedConfig, load_config


def test_an_edit_between_loading_and_watching_is_noticed(tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    monkeypatch.setenv("JOBGPU_CONFIG", str(path))
    path.write_text('state_dir = "/old"')
    first = load_config()
    path.write_text('state_dir = "/new"')
    assert WatchedConfig(first, load_config).current(pytest.fail).state_dir == "/new"
