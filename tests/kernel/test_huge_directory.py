"""A listing's cookies outlive the server process."""

import pytest
from support.guest import sharing
from support.guest.clients import mount_both


@pytest.mark.long
def test_every_name_is_listed_once_across_a_restart(guest, server, mount, directory, is_long_run):
    entries = 200_000 if is_long_run else 40_000
    guest.call(sharing.fill_directory, f"{server.export}/{directory}", entries, timeout=600)
    views = mount_both(mount, server, directory)
    listings = [guest.start_call(sharing.list_across_pause, root, entries, user=1001) for root in (views.a, views.b)]
    for listing in listings:
        listing.wait_for_output("midway", timeout=300)
    before = [mounted.statistics().calls["READDIR"] for mounted in views.mounts]
    server.restart()
    for listing, mounted, calls in zip(listings, views.mounts, before, strict=True):
        assert listing.wait(timeout=300).value == {"listed": entries, "missing": 0}
        assert mounted.statistics().calls["READDIR"] > calls, "the client's cache answered"
