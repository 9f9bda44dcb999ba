"""The protocol tests once more, in runs of their own, against servers that are built with sanitizers."""

import subprocess
import sys

import pytest
from support.builds import CHECKOUT

TESTS = CHECKOUT / "tests"
# They end connections while requests are in flight.
CUT_SHORT = ("faults/test_exactly_once.py", "faults/test_slow_clients.py")
# Those with the most native code. The others start many servers, so they are left to --long.
NATIVE_FEATURES = [
    *(f"features/test_{name}.py" for name in ("audit", "balance", "direct_io", "limits", "page_cache")),
    "features/snapshots/test_browsing.py::test_removed_tree_is_seen_as_it_was_from_every_directory_above_it",
    "features/snapshots/test_browsing.py::test_those_who_could_read_it_still_can",
    "features/snapshots/test_browsing.py::test_going_up_retraces_the_way_down",
]
# These too start many servers.
RESTARTING = [f"--ignore=protocol/nfs4/test_{name}.py" for name in ("reclaim", "restart")]
THREADED = (
    "protocol/nfs4/test_concurrency.py",
    "features/test_balance.py",
    "features/test_limits.py",
    "protocol/nfs4/test_slots.py",
    "features/test_page_cache.py",
    "protocol/kerberos/test_transfers.py::test_one_context_serves_every_slot_on_many_threads_at_once",
    "protocol/kerberos/test_transfers.py::test_a_ticket_that_is_renewed_between_writes_in_flight",
    "protocol/kerberos/test_watching.py",
    "features/test_audit_log.py::test_counts_are_written_periodically_at_lease_expiry_and_at_shutdown",
    "features/test_audit_log.py::test_a_disk_that_hangs_holds_up_only_audited_changes",
    "features/test_audit_log.py::test_reads_are_counted_without_the_gil",
    "features/test_reload.py::test_calls_in_flight_see_one_tree_or_the_other",
    "features/test_reload.py::test_auditing_begins_and_ends_with_a_reload",
    "features/test_reload.py::test_limits_follow_the_file_and_keep_what_commands_set",
)


def passes(tmp_path, *arguments):
    options = [f"--basetemp={tmp_path}/temporary", "-q", "--tb=short"]
    return subprocess.run([sys.executable, "-m", "pytest", *options, *arguments], cwd=TESTS).returncode == 0


@pytest.mark.timeout(3600)
def test_no_test_misuses_memory(tmp_path, is_long_run):
    """Over the soft fabric, since the ordinary build meets them over TCP."""
    choice = ["features"] if is_long_run else [*NATIVE_FEATURES, *RESTARTING]
    assert passes(tmp_path, "--build=address", "--transport=soft", "protocol", *choice, *CUT_SHORT)


@pytest.mark.timeout(900)
def test_the_threaded_tests_have_no_race(tmp_path):
    assert passes(tmp_path, "--build=thread", *THREADED)
