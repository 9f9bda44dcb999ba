from pathlib import Path


def pytest_collection_modifyitems(items):
    # These tests compile for minutes, so every other result comes first.
    items.sort(key=lambda item: item.path.is_relative_to(Path(__file__).parent))
