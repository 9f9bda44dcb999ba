"""The report tool of bench/: its arithmetic, and that it changes nothing outside a page's blocks."""

import json

import pytest

from bench.report import page
from bench.report.guest import guest_tables
from bench.report.results import load
from bench.report.tables import TABLES


def saved(path, *entries):
    benchmarks = [{"fullname": name, "params": params, "extra_info": figures} for name, params, figures in entries]
    path.write_text(json.dumps({"benchmarks": benchmarks}))
    return path


def stat(server, rate, cpu, p99=500):
    figures = {"operations_per_second": rate, "cpu_us_per_operation": cpu, "p99_us": p99}
    params = {"workload_name": "stat", "server_name": server}
    return f"bench/test_workloads.py::test_workload[stat-{server}]", params, figures


def cells(table, line):
    return [cell.strip() for cell in table.splitlines()[line].strip("|").split("|")]


def test_workloads_are_compared_with_ganesha_and_the_last_file_counts(tmp_path):
    first = saved(tmp_path / "1.json", stat("ganesha", 2000.0, 40.0, p99=900), stat("fusionpy", 1.0, 1.0))
    second = saved(tmp_path / "2.json", stat("fusionpy", 5000.0, 10.0))
    table = TABLES["workloads"](load([first, second]))
    assert cells(table, 2) == ["stat", "5,000", "2.50", "10.0", "25.0", "500", "900"]


def test_without_ganesha_there_are_no_ratios_and_other_parts_are_empty(tmp_path):
    results = load([saved(tmp_path / "run.json", stat("fusionpy", 5000.0, 10.0))])
    assert cells(TABLES["workloads"](results), 2) == ["stat", "5,000", "10.0", "500"]
    assert [name for name, make in TABLES.items() if make(results)] == ["workloads", "latency"]


def test_the_sweeps_summary_is_of_fusionpy_with_the_most_clients(tmp_path):
    def case(server, clients, cache, rate):
        params = {"workload_name": "read-1m", "server_name": server, "clients": clients, "cache": cache}
        figures = {"mib_per_second": rate, "cpu_seconds_per_gib": 100 / rate}
        return f"bench/test_sweep.py::test_sweep[{server}-{clients}-{cache}]", params, figures

    others = case("ganesha", 8, "warm", 1), case("fusionpy", 1, "warm", 2)
    run = saved(tmp_path / "run.json", *others, case("fusionpy", 8, "cold", 50), case("fusionpy", 8, "warm", 200))
    assert cells(TABLES["sweep-summary"](load([run])), 2) == ["read-1m", "MiB/s", "200", "50", "0.50", "2.00"]


def test_each_flavour_has_a_column(tmp_path):
    def case(flavor, cpu):
        params = {"workload_name": "read-1m", "flavor": flavor}
        return f"bench/test_governance.py::test_kerberos[{flavor}]", params, {"cpu_us_per_operation": cpu}

    table = TABLES["kerberos"](load([saved(tmp_path / "run.json", case("sys", 3), case("krb5p", 70))]))
    assert [cells(table, 0), cells(table, 2)] == [["CPU µs/op", "sys", "krb5p"], ["read-1m", "3", "70"]]


def test_guest_results_stay_out_of_the_host_table_of_the_same_name(tmp_path):
    entry = "bench/guest/test_training.py::test_checkpoint[knfsd]", {}, {"ranks": 4, "mib_per_second": 12.5}
    results = load([saved(tmp_path / "run.json", entry)])
    table = guest_tables(results)["guest-checkpoint"]
    assert cells(table, 2) == ["knfsd", "12.5"]
    assert table.endswith("Emulated. Ranks: 4.")
    assert TABLES["checkpoint"](results) == ""


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"benchmarks": [1]}'])
def test_another_file_is_refused_by_name(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=r"other\.json is not a run"):
        load([tmp_path / "other.json"])


def test_only_blocks_with_results_are_rewritten():
    def document(text):
        return f"Before\n{page.block('one', text)}\nBetween\n{page.block('two', 'kept')}\nAfter\n"

    assert page.rewrite(document("old"), {"one": r"new \1"}) == document(r"new \1")


def test_a_block_without_its_end_is_refused():
    with pytest.raises(ValueError, match="the block one has no"):
        page.block_names(f"<!-- bench: one -->\nProse\n{page.block('two', 'table')}")
