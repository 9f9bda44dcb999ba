"""`fusionpy config import`. The unit tests cover the format."""

import subprocess

from fusionpy.config import load_config


def test_the_file_goes_to_standard_output_and_the_notes_to_standard_error(spawn, tmp_path):
    process = spawn("config", "import", "-", stdin=subprocess.PIPE)
    output, notes = process.communicate(b"/caf\xc3\xa9 192.0.2.0/24(rw,sec=krb5p)\n/a\\033b @desks(rw)\n")
    (tmp_path / "server.toml").write_bytes(output)
    assert [export.path for export in load_config(tmp_path / "server.toml").exports] == ["/café"]
    assert notes.decode().splitlines()[-1] == r"-:2: /a\x1bb: left out: none of its clients could be carried over"
    assert process.returncode == 0


def test_a_file_that_gives_nothing_is_a_failure(refusal, tmp_path):
    file = tmp_path / "exports"
    assert refusal("config", "import", file) == f"cannot read {file}: No such file or directory"
    file.write_text("# Nothing yet.\n")
    assert refusal("config", "import", file) == f"{file}: there is no export that can be carried over"
    file.write_text("/a *\n/b\\000 *\n")
    assert refusal("config", "import", file).startswith(f"{file}: line 2: ")
