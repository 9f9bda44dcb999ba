"""Follows one user from a client's address to a file, through the checks that the server would make."""

import ipaddress
import os
from dataclasses import dataclass
from pathlib import PurePosixPath

from fusionpy._native.nfs4.callers import MOST_GROUPS
from fusionpy._native.vfs.credentials import Caller, mapped_caller
from fusionpy._native.vfs.rules import Undecided, offer
from fusionpy.config import Config, Export
from fusionpy.errors import StartupError
from fusionpy.exports.components import Verdict, walk
from fusionpy.exports.labels import group_label, user_label
from fusionpy.identity import accounts
from fusionpy.identity.accounts import NO_ID, Account
from fusionpy.identity.errors import FormerUser
from fusionpy.identity.host_names import names_in, publish_once
from fusionpy.identity.known_principals import KnownPrincipals
from fusionpy.rpc.admission import Address, Admission
from fusionpy.vfs.layout import ServedExport, lay_out, mount_point_of
from fusionpy.vfs.rules import ExportOptions
from fusionpy.xdr.constants import Flavor, Rpc, Xprtsec

_KERBEROS = (Flavor.KRB5, Flavor.KRB5I, Flavor.KRB5P)
_ANONYMOUS = Account("", NO_ID, NO_ID, ())
_ANY_ADDRESS = ipaddress.ip_address("0.0.0.0")


@dataclass(frozen=True, slots=True)
class Question:
    # A name, a uid or a principal.
    user: str
    path: PurePosixPath
    client: Address | None = None
    # None stands for the first that is offered.
    flavor: Flavor | None = None
    has_privileged_port: bool = True
    xprtsec: Xprtsec = Xprtsec.NONE


@dataclass(frozen=True, slots=True)
class Explanation:
    # Each check that was reached, with what it found.
    steps: list[tuple[str, str]]
    read: Verdict
    write: Verdict


class _Denied(Exception):
    """For reading and writing alike, before any file is looked at."""


def explain(config: Config, question: Question) -> Explanation:
    """Waits, and changes this thread's identity. Raises StartupError or IdentityError if it cannot be answered."""
    steps: list[tuple[str, str]] = []
    try:
        export = _export_of(config, question.path)
        steps.append(("Export", export.path))
        options = _choose_options(question, _offered_options(config, export, question, steps))
        steps.append(("Flavour", f"{_name(options.flavor)}, {'read-only' if options.read_only else 'read-write'}"))
        caller = _identify(config, question.user, options, steps)
    except _Denied as denial:
        return Explanation(steps, Verdict(False, str(denial)), Verdict(False, str(denial)))
    found = walk(export, question.path, caller)
    steps += [("Search", describe(search)) for search in found.searches]
    if export.homes and _lacks_top_directory(export, question.path):
        steps.append(
            ("Homes", "a user's own directory here is made on first use; the verdicts are for the tree as it is")
        )
    write = Verdict(False, "the export is read-only to this client") if options.read_only else found.write
    return Explanation(steps, found.read, write)


def describe(verdict: Verdict) -> str:
    return f"{'allowed' if verdict.is_allowed else 'denied'}: {verdict.reason}"


def _export_of(config: Config, path: PurePosixPath) -> ServedExport:
    """The innermost."""
    layout = lay_out(config)
    holding = [export for export in (*layout.exports, *layout.awaited.values()) if path.is_relative_to(export.path)]
    if not holding:
        raise _Denied(f"{path} is in no export")
    export = max(holding, key=lambda export: len(export.path))
    if not isinstance(export, ServedExport):
        raise _Denied(f"{export.path} is not served until {mount_point_of(export)} is mounted")
    for junction in export.junctions:
        if junction.inner and path.is_relative_to(top := export.path / junction.path):
            inner = next(each for each in layout.exports if each.pseudo == junction.inner)
            raise _Denied(f"{top} is the export {inner.path}; ask about {inner.path / path.relative_to(top)}")
    return export


def _lacks_top_directory(export: Export, path: PurePosixPath) -> bool:
    return not os.path.lexists(os.path.join(export.path, *path.relative_to(export.path).parts[:1]))


def _offered_options(
    config: Config, export: ServedExport, question: Question, steps: list[tuple[str, str]]
) -> list[ExportOptions]:
    if question.client is None and export.clients:
        raise StartupError(f"{export.path} has rules by network; give the client's address with --client")
    if question.client is not None:
        publish_once(names_in(config), question.client)
    if question.client is not None and not Admission(config.bind, config.allow).admits(str(question.client)):
        source = "allow" if config.allow else "the bound addresses' networks, and allow is not set"
        raise _Denied(f"{question.client} may not connect: it is outside {source}")
    if question.xprtsec and config.tls is None:
        raise _Denied("the server has no [tls] table")
    if question.xprtsec is Xprtsec.MTLS and config.tls and config.tls.authority is None:
        raise _Denied("the [tls] table has no authority, so no client's certificate is trusted")
    try:
        rule, offered = offer(
            export.rules, question.client or _ANY_ADDRESS, question.has_privileged_port, question.xprtsec
        )
    except Undecided:
        raise _Denied(f"the name service does not say which rule holds {question.client}") from None
    if rule is None:
        raise _Denied(f"no rule holds {question.client}, so the export is hidden from it")
    source = f"that for {rule.network}" if export.clients else "the export's own settings, for every admitted client"
    steps.append(("Rule", source + (f"; offers {_names(offered)}" if offered else "")))
    if not rule.options and export.origin != export.path:
        raise _Denied(f"the rule of {export.origin} does not have cross_mounts = true, so the mount looks empty")
    if not rule.options:
        raise _Denied("the rule has deny = true, so the export is hidden")
    barred = [options for options in rule.options if options not in offered]
    if wanted := [options for options in barred if options.flavor == question.flavor] or ([] if offered else barred):
        if (needed := min(options.xprtsec for options in wanted)) > question.xprtsec:
            raise _Denied(f"the rule needs a TCP mount with xprtsec={needed.name.lower()}; ask again with --xprtsec")
        raise _Denied("privileged_port is on, so the rule needs a TCP port below 1024")
    return offered


def _choose_options(question: Question, offered: list[ExportOptions]) -> ExportOptions:
    if question.flavor is None:
        is_principal = "@" in question.user
        return next((options for options in offered if is_principal and options.flavor in _KERBEROS), offered[0])
    for options in offered:
        if options.flavor == question.flavor:
            return options
    raise _Denied(f"the rule does not take {_name(question.flavor)}, only {_names(offered)}")


def _identify(config: Config, user: str, options: ExportOptions, steps: list[tuple[str, str]]) -> Caller:
    account, remark = _find_account(config, user, options.flavor)
    groups = account.groups
    if options.flavor == Flavor.SYS and config.identity.groups == "client" and len(groups) > Rpc.MAX_GROUPS:
        groups, remark = groups[: Rpc.MAX_GROUPS], f"a client sends only the first {Rpc.MAX_GROUPS:d} groups"
    who = "anonymous" if account is _ANONYMOUS else _ids(account.uid, account.gid, groups)
    steps.append(("User", f"{who}; {remark}" if remark else who))
    if len(groups) > MOST_GROUPS:
        raise _Denied(f"the user is in more than {MOST_GROUPS} groups")
    caller = mapped_caller(account.uid, account.gid, groups, options.squashing)
    if (caller.uid, caller.gid, caller.groups) != (account.uid, account.gid, groups):
        setting = "all_squash" if options.squashing["all"] else "root_squash"
        cause = "" if account is _ANONYMOUS else f"; because of {setting}"
        steps.append(("Acts as", _ids(caller.uid, caller.gid, caller.groups) + cause))
    return caller


def _find_account(config: Config, user: str, flavor: Flavor) -> tuple[Account, str]:
    """With a remark on it, which may be empty."""
    realms = config.identity.trusted_realms
    if flavor == Flavor.NONE:
        return _ANONYMOUS, "this flavour carries no identity"
    if flavor in _KERBEROS:
        return _find_kerberos_account(user, realms, KnownPrincipals(config.state_dir))
    try:
        return accounts.find_user(user, realms), ""
    except accounts.UnknownAccount:
        if user.isascii() and user.isdigit() and len(user) <= len(str(NO_ID)) and int(user) < NO_ID:
            return Account("", int(user), int(user), ()), "unknown to the name service, so the group is a guess"
        raise


def _find_kerberos_account(user: str, realms: tuple[str, ...], known: KnownPrincipals) -> tuple[Account, str]:
    # SSSD also takes a principal for a name, whatever its realm. Its own qualified names are in lower case.
    is_principal = "@" in user and not user.rpartition("@")[2].islower()
    try:
        account = accounts.user_by_principal(user, realms) if is_principal else accounts.find_user(user, realms)
    except accounts.UnknownAccount as error:
        if "@" not in user:
            raise
        try:
            known.refuse_if_known(os.fsencode(user), error)
        except FormerUser as refusal:
            raise _Denied(str(refusal)) from None
        return _ANONYMOUS, str(error)
    if account.uid == 0:
        return account, "only with a ticket of its own: a client's root calls as the machine, which is anonymous"
    return account, ""


def _ids(uid: int, gid: int, groups: tuple[int, ...]) -> str:
    others = ", ".join(group_label(group) for group in groups if group != gid)
    return f"{user_label(uid)}, group {group_label(gid)}" + (f", also in {others}" if others else "")


def _name(flavor: Flavor) -> str:
    return flavor.name.lower()


def _names(offered: list[ExportOptions]) -> str:
    return ", ".join(_name(options.flavor) for options in offered)
