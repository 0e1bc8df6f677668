"""Holds each admitted pod to its quota, from its admission to its end.

The reconciler keeps the files and the socket through which the pod's library does that. The
watchdog and the driver's limit cover what gets past the library.
"""
