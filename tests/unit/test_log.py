"""The command's log never makes its caller wait."""

import logging
import subprocess
import sys
import threading

from fusionpy.cli.log import BackgroundHandler


def record(message, *arguments):
    return logging.makeLogRecord({"msg": message, "args": arguments})


def test_lines_beyond_the_bound_are_dropped_counted_and_reported():
    written, is_writing, may_finish = [], threading.Event(), threading.Event()

    def write(line):
        is_writing.set()
        may_finish.wait()
        written.append(line)

    handler = BackgroundHandler(write, capacity=3)
    handler.handle(record("first"))
    is_writing.wait()
    for number in range(10):
        handler.handle(record("line %d", number))
    may_finish.set()
    handler.close()
    assert handler.dropped == 7
    assert written.pop(1).startswith("dropped 7 log lines")
    assert written == ["first", "line 0", "line 1", "line 2"]


def test_a_faulty_log_call_is_reported_in_the_log():
    written = []
    handler = BackgroundHandler(written.append)
    handler.handle(record("%d", "not a number"))
    handler.close()
    assert [line.startswith("cannot format") for line in written] == [True]


def test_a_process_whose_log_is_never_read_still_finishes():
    program = (
        "import logging\n"
        "from fusionpy.cli.log import background_logging\n"
        "with background_logging():\n"
        "    for _ in range(10_000): logging.info('x' * 200)\n"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0
        assert b" INFO xxx" in process.stderr.readline()
