"""Two Linux clients that ask for one model, as the Hugging Face cache does it: look, take a lock, and look again."""

import re

import pytest

from guest import CHECKOUT

FETCH = """
exec 3>>locks/model; [[ -e blobs/model ]] || echo missing
read; flock 3
if [[ ! -e blobs/model ]]; then echo weights >blobs/model; echo downloaded; fi
"""


def shipped_option():
    lines = (CHECKOUT / "deploy/client" / name for name in ("fstab", "auto.pool"))
    (option,) = {re.search(r",(lookupcache=\w+)", file.read_text())[1] for file in lines}
    return option


@pytest.mark.parametrize(("options", "downloads"), [(shipped_option(), 1), ("lookupcache=all", 2)])
def test_the_shipped_options_make_one_download_of_two(guest, server, mount, directory, options, downloads):
    guest.run(f"cd {server.export}/{directory}; mkdir -m 777 locks blobs; install -m 666 /dev/null locks/model")
    mounts = mount(server, "rdma", options=options), mount(server, "tcp", second_client=True, options=options)
    jobs = [guest.start(f"cd {each.path}/{directory}{FETCH}") for each in mounts]
    for job in jobs:
        job.wait_for_output("missing")
    for job in jobs:
        job.write("\n")
        job.wait()
    assert sum("downloaded" in job.stdout for job in jobs) == downloads
