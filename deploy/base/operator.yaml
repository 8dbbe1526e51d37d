# The Deployment's name, its immutable selector, its container and volume names and the ConfigMap
# are those of bgp-cloud-connector, so that one apply replaces either operator with the other.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: openshift-bgp-cloud-connector-controller-manager
  namespace: openshift-bgp-cloud-connector
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: openshift-bgp-cloud-connector
      control-plane: controller-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/name: openshift-bgp-cloud-connector
        control-plane: controller-manager
      annotations:
        openshift.io/required-scc: restricted-v2
    spec:
      serviceAccountName: openshift-bgp-cloud-connector-controller-manager
      # Longer than a call's deadline, so that a peer being created is seen through.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          # Count neither nodes that the pod cannot use nor the pods that a rollout is replacing.
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: openshift-bgp-cloud-connector
              control-plane: controller-manager
      # No runAsUser: OpenShift assigns one from the namespace's range.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          image: peerkeeper
          command: [peerkeeper]
          # The component in ../crds adds --api.
          args:
            - --leader-elect
            # OpenShift's advice, so that the leader outlasts a minute without the API server.
            - --leader-elect-lease-duration=137s
            - --leader-elect-renew-deadline=107s
            - --leader-elect-retry-period=26s
            - --history-in-cluster
            - --health-probe-bind-address=:8081
            - --metrics-bind-address=:8443
            - --metrics-cert-path=/var/run/secrets/serving-cert
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # A variable and not a flag, so that `kubectl exec ... -- peerkeeper history` finds it too.
            - name: PEERKEEPER_JOURNAL
              value: /var/lib/peerkeeper
            - name: AWS_CA_BUNDLE
              value: /var/run/configmaps/trusted-ca/ca-bundle.crt
            # The same for Azure and GCP.
            - name: SSL_CERT_DIR
              value: /etc/ssl/certs:/var/run/configmaps/trusted-ca
            # Never fall back on the node's role.
            - name: AWS_EC2_METADATA_DISABLED
              value: "true"
          ports:
            - name: probes
              containerPort: 8081
            - name: https
              containerPort: 8443
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            initialDelaySeconds: 15
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
              ephemeral-storage: 128Mi
            limits:
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: journal
              mountPath: /var/lib/peerkeeper
            # For SQLite's temporary files.
            - name: tmp
              mountPath: /tmp
            - name: metrics-cert
              mountPath: /var/run/secrets/serving-cert
              readOnly: true
            - name: trusted-ca
              mountPath: /var/run/configmaps/trusted-ca
              readOnly: true
      volumes:
        # Twice the journal's bound, since passing the limit evicts the pod.
        - name: journal
          emptyDir:
            sizeLimit: 128Mi
        - name: tmp
          emptyDir: {}
        - name: metrics-cert
          secret:
            secretName: peerkeeper-metrics-tls
        - name: trusted-ca
          configMap:
            name: openshift-bgp-cloud-connector-trusted-ca
            optional: true
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: peerkeeper
  namespace: openshift-bgp-cloud-connector
spec:
  maxUnavailable: 1
  # A pod that keeps crashing must not hold up the drain of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: openshift-bgp-cloud-connector
      control-plane: controller-manager
---
apiVersion: v1
kind: Service
metadata:
  name: peerkeeper-metrics
  namespace: openshift-bgp-cloud-connector
  labels:
    app.kubernetes.io/name: peerkeeper
  annotations:
    # OpenShift's service CA writes and rotates this Secret. The pods wait for it.
    service.beta.openshift.io/serving-cert-secret-name: peerkeeper-metrics-tls
spec:
  selector:
    app.kubernetes.io/name: openshift-bgp-cloud-connector
    control-plane: controller-manager
  ports:
    - name: https
      port: 8443
      targetPort: 8443
---
# The network operator fills this with the cluster's trusted CAs, under the key ca-bundle.crt.
apiVersion: v1
kind: ConfigMap
metadata:
  name: openshift-bgp-cloud-connector-trusted-ca
  namespace: openshift-bgp-cloud-connector
  labels:
    config.openshift.io/inject-trusted-cabundle: "true"
