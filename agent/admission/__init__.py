"""Offers the node's GPUs to the cluster, and prepares each pod that arrives to use them.

What differs between back ends is behind `backend.Backend`, with one adapter for each.
"""
