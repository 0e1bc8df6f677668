"""Checks each link of an installation through the API. It stores nothing: its pods are dry runs."""
