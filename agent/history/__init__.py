"""Turns samples into GpuUsage records in the API, and keeps on disk what is not yet written."""
