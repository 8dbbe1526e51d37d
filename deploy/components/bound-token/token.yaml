# With STS or workload identity the Secret holds no keys. It names the identity, and this token to exchange for them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: openshift-bgp-cloud-connector-controller-manager
  namespace: openshift-bgp-cloud-connector
spec:
  template:
    spec:
      containers:
        - name: manager
          volumeMounts:
            - name: bound-sa-token
              mountPath: /var/run/secrets/openshift/serviceaccount
              readOnly: true
      volumes:
        - name: bound-sa-token
          projected:
            sources:
              - serviceAccountToken:
                  audience: openshift
                  path: token
