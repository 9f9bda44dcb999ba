"""Changes are synced whether or not all of them succeed."""

from unittest.mock import Mock

import pytest

from fusionpy.vfs.attributes import made_stable


def test_a_block_that_fails_is_synced_too():
    file = Mock(failed_syncs=3)
    with pytest.raises(PermissionError), made_stable(file):
        raise PermissionError
    file.sync.assert_called_once_with(3)
