title: peerkeeper
description: Peers nodes with a Cloud Router, seats them in spokes, and turns on canIpForward.
stage: GA
includedPermissions:
  - compute.instances.get
  - compute.instances.update
  - compute.networks.get
  - compute.networks.updatePolicy
  - compute.regionOperations.get
  - compute.routers.get
  - compute.routers.update
  - compute.zoneOperations.get
  - networkconnectivity.hubs.get
  - networkconnectivity.operations.get
  - networkconnectivity.spokes.create
  - networkconnectivity.spokes.delete
  - networkconnectivity.spokes.get
  - networkconnectivity.spokes.list
  - networkconnectivity.spokes.update
