"""Finds the users whom a command names. It waits for the name service, and raises its errors."""

import grp
import pwd
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from fusionpy.exports.homes.roster import Entry, RosterError, domain_of, logins_for
from fusionpy.identity import accounts
from fusionpy.identity.accounts import Account


class Person(NamedTuple):
    name: str
    # None once the account has been deleted.
    account: Account | None


class Finder:
    """Collects people, each once, and the names that fit nobody."""

    def __init__(self, has_left_a_home: Callable[[str], bool]) -> None:
        self._has_left_a_home = has_left_a_home
        self.people: dict[str, Person] = {}
        self.unknown: list[str] = []

    def add_user(self, name: str) -> None:
        if not self._add_first_of([name]):
            self.unknown.append(f"'{name}'")

    def add_group(self, name: str) -> None:
        """Also those whose primary group it is, as far as the name service lists its users."""
        gid = accounts.group_id(name)
        members = {*grp.getgrgid(gid).gr_mem, *(user.pw_name for user in pwd.getpwall() if user.pw_gid == gid)}
        if not members:
            raise accounts.UnknownAccount(f"the name service lists no member of the group '{name}'")
        for member in sorted(members):
            self.add_user(member)

    def add_roster(self, entries: Sequence[Entry], domains: Collection[str]) -> None:
        """bob@elsewhere need not be our bob, so addresses in several domains need `domains`."""
        unmatched = [entry for entry in entries if not self._add_first_of(logins_for(entry.text, ()))]
        if not domains:
            lines = {domain: entry.line for entry in reversed(entries) if (domain := domain_of(entry.text))}
            if len(lines) > 1 and any(domain_of(entry.text) for entry in unmatched):
                found = ", ".join(f"{domain} (line {lines[domain]})" for domain in sorted(lines, key=lines.__getitem__))
                raise RosterError(
                    f"its addresses are in several domains: {found}; give --domain for each whose addresses begin"
                    " with the login"
                )
            domains = lines.keys()
        for entry in unmatched:
            if not self._add_first_of(logins_for(entry.text, domains)):
                self.unknown.append(f"'{entry.text}' (line {entry.line})")

    def _add_first_of(self, names: Sequence[str]) -> bool:
        for name in names:
            try:
                account = accounts.user_by_name(name)
                person = Person(account.name, account)
            except accounts.UnknownAccount:
                if not self._has_left_a_home(name):
                    continue
                person = Person(name, None)
            self.people.setdefault(person.name, person)
            return True
        return False
