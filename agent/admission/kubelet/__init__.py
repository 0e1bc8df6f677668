"""The kubelet's device plugin protocol. The build generates the `*_pb2` modules from `*.proto`."""
