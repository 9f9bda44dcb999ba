"""Fuzzes each parser through a whole server, and checks that the inputs got past its gates."""

import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from support.builds import ADDRESS, CHECKOUT
from support.fuzzing.job import Job
from support.sanitizers import report_in

from fusionpy.nfs4.table import TABLE

FINDINGS = Path(__file__).with_name("findings")


class Plan(NamedTuple):
    quick_inputs: int
    long_minutes: float
    must_reach: str
    """Native functions that lie behind the target's checks."""


PLANS = {
    "records": Plan(500, 2, "end_record take_callback_reply move_to_pool"),
    "rpc": Plan(1000, 2, "read_credential ask_for_context claim_slot"),
    "gss": Plan(1000, 3, "unwrap unprotect_and_return encrypt append_checksum withdraw_context claim_slot"),
    "compound": Plan(2000, 8, "answer_retry cache_reply resume_with_result"),
    "handles": Plan(500, 1, "open_file find_node"),
    "rdma": Plan(1000, 3, "plan_fetch transfer place_reply claim_slot"),
    "tls": Plan(300, 2, "answer_tls_probe report_failure is_for_rpc_clients receive_plaintext take_record"),
    "frames": Plan(500, 2, "read_private_data on_completed claim_slot"),
}
# A function that Cython made, with how many of its edges were taken.
COVERAGE = re.compile(r"^(?:UN)?COVERED_FUNC: hits: \d+ edges: (\d+)/\d+ (\w+) ", re.MULTILINE)


@pytest.mark.build("address")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("target", PLANS)
def test_no_input_does_harm(target, kdc, name_service, tmp_path, is_long_run):
    plan = PLANS[target]
    job = Job(
        target,
        str(tmp_path),
        str(kdc.keytab),
        kdc.add_user("alice"),
        kdc.service,
        seed=0 if is_long_run else 1,
        inputs=plan.quick_inputs,
        seconds=60 * plan.long_minutes * is_long_run,
        replayed=sorted(map(str, FINDINGS.glob(f"{target}-*"))),
    )
    environment = {"PYTHONPATH": str(CHECKOUT / "tests"), "KRB5RCACHEDIR": str(tmp_path)}
    environment |= name_service.environment | {"UBSAN_OPTIONS": "print_stacktrace=1:halt_on_error=1"}
    with (tmp_path / "log").open("w+") as file:
        command = [*ADDRESS.python, "-m", "support.fuzzing", json.dumps(job._asdict())]
        status = subprocess.run(command, stderr=file, env=ADDRESS.environment(environment)).returncode
    log = (tmp_path / "log").read_text(errors="replace")
    if status or report_in(log):
        pytest.fail(f"The input is in {tmp_path}.\n{report_in(log.partition('COVERAGE:')[0]) or log[:8000]}", False)

    summary = json.loads((tmp_path / "summary.json").read_text())
    counts = summary["counters"]
    print(f"{summary['executions']} inputs in {summary['cpu_seconds']:.0f} CPU seconds")
    print(f"{sum(map(len, summary['lines'].values()))} lines of Python")
    assert [name for name in counts if name.startswith("soft_breach.")] == []
    # Only inputs send these two.
    assert counts["op.LOOKUPP" if target == "handles" else "op.WRITE"] > 0
    if target == "compound":
        built = [op.name for op, row in TABLE.items() if row.native or row.handler]
        assert [name for name in built if not counts[f"op.{name}"]] == []
    if is_long_run:
        check_coverage(log, plan.must_reach.split())


def check_coverage(log, wanted):
    functions = COVERAGE.findall(log)
    print(f"{sum(int(taken) for taken, _ in functions)} native edges")
    reached = [name for taken, name in functions if int(taken)]
    assert [suffix for suffix in wanted if not any(name.endswith(suffix) for name in reached)] == []
