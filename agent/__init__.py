"""The node agent: it gives pods their GPUs and quotas, and records what they use.

Each package has one job, and imports only from those below it:

    admission, usage    giving a pod its GPUs; sampling what pods use
    quota, history      holding a pod to its quota; storing what it used
    hardware            the driver and the kernel

`service` puts them together. `pods` reads the node's pods for all of them.
"""
