"""Reads a file's ACL and owners. Both wait."""

import stat

from fusionpy._native.vfs.references import FileRef
from fusionpy.vfs import acl_mapping
from fusionpy.vfs.posix_acls import FileAcls, PosixAcl, read_acls
from fusionpy.xdr.acls import Ace

_PSEUDO_DIRECTORY = FileAcls(PosixAcl.of_mode(0o555))


def read_acl(file: FileRef) -> list[Ace]:
    acls = read_acls(file.path, file.ownership()[2], file.is_in_snapshot) if file.export_id else _PSEUDO_DIRECTORY
    return acl_mapping.to_nfs(acls, file.format == stat.S_IFDIR)


def read_owners(file: FileRef) -> tuple[int, int]:
    return file.ownership()[:2] if file.export_id else (0, 0)
