"""Code shared by the test suites."""
