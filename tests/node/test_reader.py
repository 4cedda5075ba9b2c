import os
import select
import subprocess
import time

import pytest

from jobgpu.gpu.source import SourceError
from jobgpu.node.reader import Reader
from jobgpu.system import children


class Driver:
    def read(self, uuids, *, counters):
        if uuids == ["hangs"]:
            time.sleep(600)
        if uuids == ["crashes"]:
            os._exit(1)
        if uuids == ["raises"]:
            raise KeyError("a bug")
        return {"pid": os.getpid()}

    def close(self):
        pass


@pytest.mark.parametrize(
    ("uuid", "message"), [("hangs", "does not answer"), ("crashes", "died"), ("raises", "a bug")]
)
def test_the_next_read_works_after_one_that_failed(uuid, message):
    reader = Reader(Driver, deadline_s=2)
    try:
        with pytest.raises(SourceError, match=message):
            reader.read([uuid], counters=False)
        assert reader.read([], counters=False)["pid"] != os.getpid()
    finally:
        reader.close()


def test_a_child_that_is_killed_leaves_no_command_behind():
    ours, theirs = os.pipe()
    pid = children.fork(
        lambda: subprocess.run("echo; sleep 600", shell=True, stdout=theirs), theirs
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as output:
        assert output.read(1) == b"\n"
        children.kill(pid)
        os.waitpid(pid, 0)
        assert select.select([output], [], [], 60)[0] and output.read() == b""
