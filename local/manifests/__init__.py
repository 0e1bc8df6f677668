"""Reads, mutates and writes manifest files, for `gpufence mutate` and the demo.

The webhook's server never loads this package: it gets JSON from the API server.
"""
