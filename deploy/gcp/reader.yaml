title: peerkeeper-reader
description: Enough for peerkeeper's status, plan, doctor, drained and trace.
stage: GA
includedPermissions:
  - compute.instances.get
  - compute.routers.get
  - networkconnectivity.spokes.list
