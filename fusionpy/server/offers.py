"""Which exports a set of settings offers to which addresses."""

from fusionpy._native.vfs.rules import RuleSet
from fusionpy.rpc.admission import Admission, parse_address
from fusionpy.vfs.layout import ServedExport
from fusionpy.xdr.constants import Xprtsec


class Offers:
    """While the name service leaves it in doubt, an export counts as offered."""

    def __init__(self, exports: dict[int, ServedExport], admission: Admission) -> None:
        """`exports` is by id. With many rules this takes a while, but it needs no front end."""
        self._rules = {number: RuleSet(export.rules) for number, export in exports.items()}
        self._admission = admission

    def made_to(self, addresses: set[str], xprtsec: Xprtsec) -> set[int]:
        admitted = [parse_address(each).packed for each in addresses if self._admission.admits(each, in_doubt=True)]
        return {
            number for number, rules in self._rules.items() if any(rules.offers_to(each, xprtsec) for each in admitted)
        }
