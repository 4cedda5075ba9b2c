"""A real `jobgpu serve` on a free port of loopback, with no Slurm behind it."""

import re
import secrets
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection

import tomlkit
from msgspec.structs import replace

from jobgpu.config import load_config
from jobgpu.passes.runner import run_pass
from jobgpu.store.database import open_database
from tests.lab import wait_until


def write_settings(folder, collector=None, **settings):
    path = folder / "config.toml"
    usual = {"state_dir": str(folder / "state"), "database": str(folder / "jobgpu.db")}
    usual["slurm"] = {"accounting": "off"}
    collector = {"munge_socket": str(folder / "no-munge"), **(collector or {})}
    path.write_text(tomlkit.dumps(usual | settings | {"collector": collector}))
    return path


def write_token(path):
    path.write_text(secrets.token_hex(32))
    path.chmod(0o600)
    return str(path)


def stored_jobs(config):
    with open_database(config.database, write=True) as db:
        return [job for (job,) in db.execute("SELECT job_id FROM runs ORDER BY job_id")]


def one_pass(config, folders, steps, *clock):
    with open_database(config.database, write=True) as db:
        return run_pass(db, config, folders, steps, *clock)


class Server:
    def __init__(self, process, settings, log):
        def port():
            assert process.poll() is None, log.read_text()
            return re.search(r"listening on 127\.0\.0\.1:(\d+)", log.read_text())

        self.process, self.log = process, log
        self.port = int(wait_until(port, "the collector to listen")[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.config = replace(load_config(settings), deliver_to=self.url)

    @classmethod
    @contextmanager
    def start(cls, folder, collector=None, **settings):
        """Without `collector` settings, it takes a token."""
        collector = collector or {"token_file": write_token(folder / "token")}
        path, log = write_settings(folder, collector, **settings), folder / "serve.log"
        command = [sys.executable, "-m", "jobgpu", "serve", "--listen", "127.0.0.1:0"]
        env = {"JOBGPU_CONFIG": str(path)}
        with log.open("w") as output, subprocess.Popen(command, env=env, stderr=output) as process:
            try:
                yield cls(process, path, log)
            finally:
                process.kill()

    def send(self, method, target, body=b"", **headers):
        """The status of the answer to exactly this request."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, target, body, headers)
            return connection.getresponse().status
        finally:
            connection.close()
