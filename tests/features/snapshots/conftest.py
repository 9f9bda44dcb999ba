import pytest
from support.snapshots import Snapshots
from support.volumes import loop_volume


@pytest.fixture(scope="package")
def pool(tmp_path_factory):
    """Not the shared volume, which others may fill."""
    with loop_volume(tmp_path_factory.mktemp("pool")) as mount_point:
        yield mount_point


@pytest.fixture
def homes(pool, new_directory):
    directory = new_directory(pool)
    directory.chmod(0o755)
    return directory


@pytest.fixture
def snapshots(start_server, homes):
    return Snapshots(start_server(homes), homes)
