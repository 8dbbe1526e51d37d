# The kinds that appear only once FRR and route advertisements are enabled.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: frrconfigurations.frrk8s.metallb.io
spec:
  group: frrk8s.metallb.io
  scope: Namespaced
  names: {kind: FRRConfiguration, plural: frrconfigurations}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                bgp:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    routers:
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [asn]
                        properties:
                          asn: {type: integer, format: int64, minimum: 0, maximum: 4294967295}
                          neighbors:
                            type: array
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              # These defaults make what is stored differ from what was sent.
                              properties:
                                disableMP: {type: boolean, default: false}
                                dualStackAddressFamily: {type: boolean, default: false}
                                addressFamilies: {type: array, items: {type: string}, default: [unicast]}
                                toReceive:
                                  type: object
                                  properties:
                                    allowed:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                      properties:
                                        mode: {type: string, enum: [all, filtered], default: filtered}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgpsessionstates.frrk8s.metallb.io
spec:
  group: frrk8s.metallb.io
  scope: Namespaced
  names: {kind: BGPSessionState, plural: bgpsessionstates}
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .status.node}
        - {name: Peer, type: string, jsonPath: .status.peer}
        - {name: BGP, type: string, jsonPath: .status.bgpStatus}
        - {name: BFD, type: string, jsonPath: .status.bfdStatus}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: frrnodestates.frrk8s.metallb.io
spec:
  group: frrk8s.metallb.io
  scope: Cluster
  names: {kind: FRRNodeState, plural: frrnodestates}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routeadvertisements.k8s.ovn.org
spec:
  group: k8s.ovn.org
  scope: Cluster
  names: {kind: RouteAdvertisements, plural: routeadvertisements, shortNames: [ra]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.status}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
