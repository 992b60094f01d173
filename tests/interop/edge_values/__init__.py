"""The parts of test_edge_values.py."""
