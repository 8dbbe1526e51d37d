apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cudnbgpconfigs.networking.openshift.io
spec:
  group: networking.openshift.io
  names:
    kind: CUDNBgpConfig
    plural: cudnbgpconfigs
    singular: cudnbgpconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.bgp.localASN
      name: LocalASN
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The BGP peering of the cluster
        properties:
          spec:
            description: How the cluster's router nodes peer over BGP. There is one, named "cluster".
            properties:
              aws:
                description: The route servers to peer with. Their endpoints, zones and ASNs are discovered.
                nullable: true
                properties:
                  region:
                    description: The region of the route servers. It cannot be changed.
                    maxLength: 64
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: the region cannot be changed
                      rule: self == oldSelf
                  routeServerIDs:
                    description: The IDs of the route servers.
                    items:
                      minLength: 1
                      type: string
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - region
                - routeServerIDs
                type: object
              bgp:
                description: The cluster's side of the sessions.
                properties:
                  availabilityZones:
                    description: Declared neighbors, for use without spec.aws.
                    items:
                      properties:
                        neighbors:
                          items:
                            properties:
                              address:
                                maxLength: 45
                                minLength: 2
                                type: string
                                x-kubernetes-validations:
                                - message: must be an IP address
                                  rule: isIP(self)
                              remoteASN:
                                format: int64
                                maximum: 4294967295.0
                                minimum: 1.0
                                type: integer
                            required:
                            - address
                            - remoteASN
                            type: object
                          maxItems: 64
                          minItems: 1
                          type: array
                        nodeSelector:
                          additionalProperties:
                            type: string
                          description: Narrows routerNodeSelector to the nodes of this group.
                          type: object
                      required:
                      - neighbors
                      - nodeSelector
                      type: object
                    maxItems: 64
                    nullable: true
                    type: array
                    x-kubernetes-list-type: atomic
                  livenessDetection:
                    default: bgp-keepalive
                    description: How a dead session is noticed.
                    enum:
                    - bfd
                    - bgp-keepalive
                    type: string
                  localASN:
                    description: The cluster's ASN. A change drops sessions, one zone at a time.
                    format: int64
                    maximum: 4294967295.0
                    minimum: 1.0
                    type: integer
                required:
                - localASN
                type: object
              routerNodeSelector:
                additionalProperties:
                  type: string
                description: The labels of the nodes that speak BGP.
                type: object
            required:
            - bgp
            - routerNodeSelector
            type: object
            x-kubernetes-validations:
            - message: set exactly one of spec.aws and spec.bgp.availabilityZones
              rule: >-
                has(self.aws) != (has(self.bgp.availabilityZones) &&
                size(self.bgp.availabilityZones) > 0)
          status:
            default:
              observedGeneration: -1
            description: What is observed.
            nullable: true
            properties:
              aws:
                description: What was discovered.
                nullable: true
                properties:
                  routeServers:
                    default: []
                    items:
                      properties:
                        endpoints:
                          items:
                            properties:
                              address:
                                type: string
                              availabilityZone:
                                type: string
                              endpointID:
                                type: string
                            required:
                            - address
                            - availabilityZone
                            - endpointID
                            type: object
                          nullable: true
                          type: array
                        remoteASN:
                          format: int64
                          type: integer
                        routeServerID:
                          type: string
                      required:
                      - remoteASN
                      - routeServerID
                      type: object
                    type: array
                type: object
              conditions:
                description: What is observed now.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation of the spec that the status speaks of.
                format: int64
                nullable: true
                type: integer
              phase:
                description: Pending, Configuring, Ready or Degraded.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: CUDNBgpConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cudnbgproutings.networking.openshift.io
spec:
  group: networking.openshift.io
  names:
    kind: CUDNBgpRouting
    plural: cudnbgproutings
    singular: cudnbgprouting
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.network.name
      name: Network
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A network that is routable over BGP
        properties:
          spec:
            description: One network to create, and to advertise to the cluster's BGP neighbors.
            properties:
              network:
                description: The network to create and advertise.
                properties:
                  name:
                    description: >-
                      A DNS label. Namespaces labelled cluster-udn=NAME join the network. It cannot
                      be changed.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                    x-kubernetes-validations:
                    - message: the network name cannot be changed
                      rule: self == oldSelf
                  subnets:
                    description: >-
                      One subnet, or one of each family. OVN cannot change the subnets of a network
                      that exists.
                    items:
                      maxLength: 49
                      type: string
                    maxItems: 2
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: each subnet must be a CIDR such as 10.100.0.0/16
                      rule: self.all(s, isCIDR(s))
                    - message: two subnets must be one IPv4 and one IPv6
                      rule: size(self) < 2 || self[0].contains(':') != self[1].contains(':')
                required:
                - name
                - subnets
                type: object
            required:
            - network
            type: object
          status:
            default:
              observedGeneration: -1
            description: What is observed.
            nullable: true
            properties:
              conditions:
                description: What is observed now.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation of the spec that the status speaks of.
                format: int64
                nullable: true
                type: integer
              phase:
                description: Pending, Configuring, Ready or Degraded.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: CUDNBgpRouting
        type: object
    served: true
    storage: true
    subresources:
      status: {}
