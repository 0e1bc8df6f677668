"""Fills the cache with the cluster's programs and images. CI does so beside other work."""

from tests.cluster.harness import images, tools
from tests.pytorch.harness import packages, standins

if __name__ == "__main__":
    tools.prepare()
    for build in (
        images.gpufence,
        images.busybox,
        images.musl,
        images.kube_scheduler,
        images.workload,
    ):
        build()
    packages.torch(images.PYTHON)
    packages.group("pytorch", images.PYTHON)
    standins.build()
