"""The reasons of the agent's Events. All are public."""

REFUSED = "GpuMemoryRefused"
NOT_ENFORCED = "QuotaNotEnforced"
EXCEEDED = "QuotaExceeded"
DELETED = "DeletedOverQuota"
WOULD_DELETE = "WouldDeleteOverQuota"
PENDING = "QuotaPending"
TOO_LARGE = "QuotaTooLarge"
OVERBOOKED = "GpuOverbooked"
OWNER_CLASH = "GpuOwnerClash"

# For a Node alone.
UNHEALTHY = "GpuUnhealthy"
OWNER_CHANGED = "GpuOwnerChanged"
NO_DRIVER_LIMIT = "DriverLimitUnavailable"
