"""Decides where a pod has room, and keeps account of what each pod has.

The scheduler and the agent both decide here, so they cannot disagree. `placer.Placer` is the seam
between back ends, each `by_*` module is the adapter for one, and `reading` picks a pod's.
"""
