"""The exports and the pseudo file system above them, as the protocol threads see them."""

import os
import time

from cpython.exc cimport PyErr_SetFromErrno
from libc.stdlib cimport calloc, free
from libc.string cimport strdup
from posix.unistd cimport close

from fusionpy._native.vfs.files cimport FileKey, adopt_file, read_key
from fusionpy._native.vfs.rules cimport new_rules


cdef Export* find_export(uint32_t id) noexcept nogil:
    for index in range(served.node_count):
        if served.nodes[index].export != NULL and served.nodes[index].export.id == id:
            return served.nodes[index].export
    return NULL


cdef Node* find_node(uint64_t id) noexcept nogil:
    for index in range(served.node_count):
        if served.nodes[index].id == id:
            return &served.nodes[index]
    return NULL


cdef FileKey key_of(int descriptor) except *:
    cdef FileKey key
    if read_key(descriptor, os.fstat(descriptor).st_dev, &key):
        PyErr_SetFromErrno(OSError)
    return key


def kernel_handle(int descriptor):
    cdef FileKey key = key_of(descriptor)
    return key.bytes[:key.length]


def publish_tree(list folders, uint32_t lease_seconds):
    """Each folder is (id, name, index of its parent). Call before the threads start."""
    served.nodes = <Node*>calloc(len(folders), sizeof(Node))
    if served.nodes == NULL:
        raise MemoryError
    served.node_count = len(folders)
    served.published_at = time.time_ns()
    served.lease_seconds = lease_seconds
    cdef size_t index, parent
    for index, (id, name, parent) in enumerate(folders):
        served.nodes[index].id = id
        served.nodes[index].name = strdup(name)
        served.nodes[index].parent = &served.nodes[parent] if index else NULL


def publish_export(size_t node_index, uint32_t id, int descriptor, settings, rules):
    """Put the open folder in place of a pseudo folder."""
    cdef FileKey key = key_of(descriptor)
    cdef File* root
    if adopt_file(os.open(".", os.O_PATH, dir_fd=descriptor), &key, &root):
        raise OSError("cannot open the export's root")
    cdef Export* export = <Export*>calloc(1, sizeof(Export))
    if export == NULL:
        raise MemoryError
    cdef Node* node = &served.nodes[node_index]
    export.id, export.mount_descriptor, export.root, export.node = id, os.dup(descriptor), root, node
    export.keeps_cache, export.makes_homes = settings.cache, settings.homes
    export.audits_changes, export.audits_reads = settings.audit != "off", settings.audit == "all"
    export.node.export = export
    export.rules = new_rules(rules)


def withdraw_tree():
    """Call after the threads have stopped."""
    cdef Export* export
    for index in range(served.node_count):
        export = served.nodes[index].export
        if export != NULL:
            release_file(export.root)
            close(export.mount_descriptor)
            free(<void*>export.rules)
        free(export)
        free(served.nodes[index].name)
    free(served.nodes)
    served.nodes = NULL
    served.node_count = 0
