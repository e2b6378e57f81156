"""A trace as Python code, and the tests that its record brings."""
