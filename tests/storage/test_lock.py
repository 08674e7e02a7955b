import json
import subprocess
import sys

import pytest

from bigmix.errors import BusyError
from bigmix.storage import lock
from bigmix.storage.location import Location
from tests.rigs import stop

HOLDER = """
import sys, time
from bigmix.storage.lock import Location, locked
with locked(Location.of(sys.argv[1])):
    print(flush=True)
    time.sleep(100)
"""


def test_a_live_holder_refuses_others_and_a_dead_one_does_not(folder):
    target = Location.of(f"{folder}/out.zarr")
    with subprocess.Popen([sys.executable, "-c", HOLDER, target.url], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            with pytest.raises(BusyError, match="already running"), lock.locked(target):
                pass
        finally:
            stop(holder)
    with lock.locked(target):
        pass
    assert not target.beside("lock").exists()


@pytest.mark.slow
def test_a_holder_on_another_host_is_judged_by_its_heartbeat(s3, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)
    target = Location.of(f"{s3}/far.zarr")
    with lock.locked(target):
        monkeypatch.setattr(lock, "_process_space", lambda: "elsewhere")
        with pytest.raises(BusyError), lock.locked(target):
            pass
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)
    (target.beside("lock") / "0").write(json.dumps({"space": "gone", "pid": 1}).encode())
    with lock.locked(target) as confirm:
        (target.beside("lock") / "2").write(b"{}")
        with pytest.raises(BusyError, match="took over"):
            confirm()
