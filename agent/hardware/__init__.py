"""Everything that the agent asks of NVIDIA's driver and of the kernel.

It knows which GPUs there are, whether they are healthy, and which processes use them. It knows
nothing of the API server or of quotas.
"""
