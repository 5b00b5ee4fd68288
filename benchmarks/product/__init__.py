"""Everything that a user calls, timed: python -m benchmarks.product"""
