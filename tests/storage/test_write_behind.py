import pickle
import threading
import time

import pytest

from bigmix.storage.results.write_behind import WriteBehind


def full_disk():
    raise OSError("No space")


def write_all(*writes):
    with WriteBehind() as behind:
        for write in writes:
            behind.start(write)


def test_a_task_goes_on_while_its_write_waits():
    has_gone_on = threading.Event()
    waits = []
    with WriteBehind() as behind:
        behind.start(lambda: waits.append(has_gone_on.wait(10)))
        has_gone_on.set()
    assert waits == [True]


def test_a_thread_has_one_write_under_way():
    done = []

    def write():
        time.sleep(0.01)
        done.append(None)

    with WriteBehind() as behind:
        for n_earlier in range(4):
            behind.start(write)
            assert len(done) >= n_earlier
    assert len(done) == 4


def test_a_failed_write_stops_the_next_one():
    done = []
    with pytest.raises(OSError, match="No space"):
        write_all(full_disk, lambda: done.append(None))
    assert not done


def test_the_last_write_may_fail_too():
    with pytest.raises(OSError, match="No space"):
        write_all(full_disk)


def test_an_interruption_waits_for_the_writes_and_is_not_hidden_by_them():
    done = []

    def write():
        time.sleep(0.02)
        done.append(None)
        full_disk()

    def interrupted():
        with WriteBehind() as behind:
            behind.start(write)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert done


def test_a_task_of_another_process_and_a_late_one_write_for_themselves():
    writers = []
    with WriteBehind() as behind:
        pickle.loads(pickle.dumps(behind)).start(lambda: writers.append(threading.get_ident()))
    behind.start(lambda: writers.append(threading.get_ident()))
    assert writers == [threading.get_ident()] * 2
