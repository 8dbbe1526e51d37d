apiVersion: v2
name: peerkeeper
description: Makes an OpenShift cluster's pod and VM networks routable from AWS, Azure or GCP over BGP
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
keywords: [bgp, frr, openshift, ovn-kubernetes]
annotations:
  artifacthub.io/license: Apache-2.0
