apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgpcloudconfigurations.networking.openshift.io
spec:
  group: networking.openshift.io
  names:
    categories:
    - networking
    kind: BGPCloudConfiguration
    plural: bgpcloudconfigurations
    shortNames:
    - bgpcc
    singular: bgpcloudconfiguration
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.platform
      name: Platform
      type: string
    - jsonPath: .spec.bgp.localASN
      name: LocalASN
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Available")].message
      name: Message
      priority: 1
      type: string
    name: v1beta1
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
              azure:
                description: The Azure Route Server to peer with. Its addresses and its ASN are discovered.
                nullable: true
                properties:
                  networkInterfaceClientID:
                    description: A second identity, for the nodes' network interfaces only. ARO needs one.
                    nullable: true
                    type: string
                  resourceGroup:
                    description: The resource group of the Route Server.
                    minLength: 1
                    type: string
                  routeServerName:
                    description: The name of the Route Server.
                    minLength: 1
                    type: string
                  subscriptionID:
                    description: The subscription of the Route Server and of the nodes.
                    minLength: 1
                    type: string
                required:
                - resourceGroup
                - routeServerName
                - subscriptionID
                type: object
              bgp:
                description: The cluster's side of the sessions.
                properties:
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
                    minimum: 0.0
                    type: integer
                  peerGroups:
                    description: Declared neighbors, for the Manual platform.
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
                              ebgpMultiHop:
                                description: Whether the neighbor may be more than one hop away.
                                nullable: true
                                type: boolean
                              remoteASN:
                                format: int64
                                maximum: 4294967295.0
                                minimum: 0.0
                                type: integer
                            required:
                            - address
                            - remoteASN
                            type: object
                          maxItems: 8
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        nodeSelector:
                          additionalProperties:
                            type: string
                          description: Narrows routerNodeSelector to the nodes of this group.
                          type: object
                      required:
                      - neighbors
                      - nodeSelector
                      type: object
                    maxItems: 16
                    nullable: true
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - localASN
                type: object
              forwardingNodeSelector:
                additionalProperties:
                  type: string
                description: The labels of nodes that are made to forward packets, and get no peers.
                minProperties: 1
                nullable: true
                type: object
              gcp:
                description: The Cloud Router to peer with. Its addresses and its ASN are discovered.
                nullable: true
                properties:
                  cloudRouterName:
                    description: The name of the Cloud Router.
                    minLength: 1
                    type: string
                  enableNestedVirtualization:
                    default: true
                    description: >-
                      Whether router nodes get nested virtualization. That restarts a node, so it
                      waits until the node is cordoned.
                    type: boolean
                  ncc:
                    description: The Network Connectivity Center spokes that the router nodes are put in.
                    properties:
                      hubName:
                        description: The hub's name, or projects/PROJECT/locations/global/hubs/NAME.
                        minLength: 1
                        type: string
                      siteToSiteDataTransfer:
                        description: Whether new spokes allow site-to-site data transfer.
                        nullable: true
                        type: boolean
                      spokePrefix:
                        description: The spokes are named PREFIX-0, PREFIX-1 and so on.
                        minLength: 1
                        type: string
                    required:
                    - hubName
                    - spokePrefix
                    type: object
                  project:
                    description: The project of the Cloud Router and of the nodes.
                    minLength: 1
                    type: string
                  region:
                    description: The region of the Cloud Router.
                    minLength: 1
                    type: string
                required:
                - cloudRouterName
                - ncc
                - project
                - region
                type: object
              platform:
                description: AWS, Azure, GCP or Manual.
                enum:
                - AWS
                - Azure
                - GCP
                - Manual
                type: string
              routerNodeSelector:
                additionalProperties:
                  type: string
                description: The labels of the nodes that speak BGP.
                type: object
            required:
            - bgp
            - platform
            - routerNodeSelector
            type: object
            x-kubernetes-validations:
            - message: set spec.aws exactly when the platform is AWS
              rule: has(self.aws) == (self.platform == 'AWS')
            - message: set spec.azure exactly when the platform is Azure
              rule: has(self.azure) == (self.platform == 'Azure')
            - message: set spec.gcp exactly when the platform is GCP
              rule: has(self.gcp) == (self.platform == 'GCP')
            - message: set spec.bgp.peerGroups exactly when the platform is Manual
              rule: >-
                (has(self.bgp.peerGroups) && size(self.bgp.peerGroups) > 0) == (self.platform
                == 'Manual')
            - message: spec.forwardingNodeSelector needs a cloud platform
              rule: "!has(self.forwardingNodeSelector) || self.platform != 'Manual'"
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
              frrProviderOwnership:
                description: >-
                  Owned if the operator turned FRR on, else External. It is never turned off
                  again.
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that the status speaks of.
                format: int64
                nullable: true
                type: integer
              peerGroups:
                description: "The discovered neighbors: a group for each zone on AWS, and one for all nodes on Azure and GCP."
                items:
                  properties:
                    key:
                      type: string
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
                          ebgpMultiHop:
                            description: Whether the neighbor may be more than one hop away.
                            nullable: true
                            type: boolean
                          remoteASN:
                            format: int64
                            maximum: 4294967295.0
                            minimum: 0.0
                            type: integer
                        required:
                        - address
                        - remoteASN
                        type: object
                      maxItems: 8
                      nullable: true
                      type: array
                    nodeSelector:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                  required:
                  - key
                  type: object
                maxItems: 16
                nullable: true
                type: array
                x-kubernetes-list-type: atomic
              phase:
                description: Pending, Configuring, Ready or Degraded.
                nullable: true
                type: string
              routeAdvertisementsOwnership:
                description: >-
                  Owned if the operator turned route advertisements on, else External. They are
                  never turned off again.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: BGPCloudConfiguration
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgproutings.networking.openshift.io
spec:
  group: networking.openshift.io
  names:
    categories:
    - networking
    kind: BGPRouting
    plural: bgproutings
    shortNames:
    - bgpr
    singular: bgprouting
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.network.name
      name: Network
      type: string
    - jsonPath: .spec.networkRef.name
      name: Network Ref
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Available")].message
      name: Message
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A network that is routable over BGP
        properties:
          spec:
            description: One network to advertise to the cluster's BGP neighbors.
            properties:
              network:
                description: The network to create and advertise.
                nullable: true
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
              networkRef:
                description: |-
                  A network of your own to advertise. It is never changed or deleted, and must opt in with the label
                  networking.openshift.io/bgp-network-ref, set to its own UID.
                nullable: true
                properties:
                  kind:
                    enum:
                    - ClusterUserDefinedNetwork
                    type: string
                  name:
                    description: The name of a primary Layer2 or Layer3 network.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - kind
                - name
                type: object
                x-kubernetes-validations:
                - message: spec.networkRef cannot be changed
                  rule: self == oldSelf
            type: object
            x-kubernetes-validations:
            - message: set exactly one of spec.network and spec.networkRef
              rule: has(self.network) != has(self.networkRef)
            - message: a routing cannot change between spec.network and spec.networkRef
              rule: has(self.networkRef) == has(oldSelf.networkRef)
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
              networkRef:
                description: The network that spec.networkRef names.
                nullable: true
                properties:
                  name:
                    type: string
                  role:
                    type: string
                  topology:
                    type: string
                  uid:
                    type: string
                required:
                - name
                - role
                - topology
                - uid
                type: object
              observedGeneration:
                description: The generation of the spec that the status speaks of.
                format: int64
                nullable: true
                type: integer
              phase:
                description: Pending, Configuring, Ready or Degraded.
                nullable: true
                type: string
              routeAdvertisementsRef:
                description: The RouteAdvertisements that advertises that network.
                nullable: true
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
            type: object
        required:
        - spec
        title: BGPRouting
        type: object
    served: true
    storage: true
    subresources:
      status: {}
