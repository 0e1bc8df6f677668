from toolchain import native, protocols, sim

native.build()
sim.build()
protocols.build()
