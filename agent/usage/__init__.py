"""Samples what each pod uses, and shows it in metrics and Events.

Each sample is also handed to the watchdog and to the history.
"""
