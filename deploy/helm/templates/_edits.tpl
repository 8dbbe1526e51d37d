{{- /* Each template takes a list of the root context and one more thing. All but the first print nothing. */ -}}

{{- /* The text of a kustomize file, with the release's namespace and the manual's address. */ -}}
{{- define "peerkeeper.read" }}
  {{- $root := first . }}
  {{- $text := $root.Files.Get (printf "kustomize/%s" (last .)) | replace "\r\n" "\n" }}
  {{- $text = replace "namespace: openshift-bgp-cloud-connector\n" (printf "namespace: %q\n" $root.Release.Namespace) $text }}
  {{- $text = replace ".openshift-bgp-cloud-connector.svc" (printf ".%s.svc" $root.Release.Namespace) $text }}
  {{- with $root.Values.manualURL }}
    {{- $text = replace "https://peerkeeper.io/docs" (trimSuffix "/" .) $text }}
  {{- end }}
  {{- $text }}
{{- end }}

{{- /* Adds an object's labels and annotations. */ -}}
{{- define "peerkeeper.metadata" }}
  {{- $values := (first .).Values }}
  {{- $object := last . }}
  {{- $annotations := dict }}
  {{- if eq $object.kind "CustomResourceDefinition" }}
    {{- /* Deleting a CRD deletes every resource of its kind. */}}
    {{- $_ := set $annotations "helm.sh/resource-policy" "keep" }}
    {{- $_ := set $annotations "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
  {{- else }}
    {{- $_ := merge $object.metadata (dict "labels" (dict "app.kubernetes.io/part-of" "peerkeeper")) }}
  {{- end }}
  {{- if and (eq $object.kind "ClusterRoleBinding") $values.keepClusterRoleBindings }}
    {{- $_ := set $annotations "helm.sh/resource-policy" "keep" }}
  {{- end }}
  {{- $isOperators := and (eq $object.kind "ServiceAccount") (hasSuffix "controller-manager" $object.metadata.name) }}
  {{- if and $isOperators (eq $values.credentials.source "irsa") $values.credentials.roleARN }}
    {{- $_ := set $annotations "eks.amazonaws.com/role-arn" $values.credentials.roleARN }}
  {{- end }}
  {{- with $annotations }}
    {{- $_ := merge $object.metadata (dict "annotations" .) }}
  {{- end }}
{{- end }}

{{- /* Applies the values to the Deployment. */ -}}
{{- define "peerkeeper.deployment" }}
  {{- $root := first . }}
  {{- $values := $root.Values }}
  {{- $spec := (last .).spec }}
  {{- $pod := $spec.template.spec }}
  {{- $container := first $pod.containers }}

  {{- $_ := set $spec "replicas" $values.replicas }}
  {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
    {{- with get $values $field }}
      {{- $_ := set $pod $field . }}
    {{- end }}
  {{- end }}

  {{- $repository := required "set image.repository to where you pushed the image" $values.image.repository }}
  {{- if and $values.image.digest (not $values.image.tag) }}
    {{- $_ := set $container "image" (printf "%s@%s" $repository $values.image.digest) }}
  {{- else }}
    {{- $_ := set $container "image" (printf "%s:%s" $repository (default $root.Chart.AppVersion $values.image.tag)) }}
  {{- end }}
  {{- $_ := set $container "resources" (default dict $values.resources) }}

  {{- $variables := deepCopy (default dict $values.env) }}
  {{- $args := list }}
  {{- range $container.args }}
    {{- $variable := splitList "=" . | first | replace "--" "PEERKEEPER_" | replace "-" "_" | upper }}
    {{- if not (hasKey $variables $variable) }}
      {{- $args = append $args . }}
    {{- end }}
  {{- end }}
  {{- $_ := set $container "args" (concat $args (list (printf "--api=%s" $values.api)) (default list $values.extraArgs)) }}

  {{- if eq $values.credentials.source "credentials-request" }}
    {{- $patch := (include "peerkeeper.read" (list $root "components/bound-token/token.yaml") | fromYaml).spec.template.spec }}
    {{- $_ := set $pod "volumes" (concat $patch.volumes $pod.volumes) }}
    {{- $_ := set $container "volumeMounts" (concat (first $patch.containers).volumeMounts $container.volumeMounts) }}
    {{- with $values.credentials.roleARN }}
      {{- $_ := set $variables "ROLEARN" . }}
    {{- end }}
  {{- else if and (eq $values.credentials.source "irsa") $values.credentials.roleARN }}
    {{- /* The webhook acts only on new pods, so a new role has to replace them. */}}
    {{- $_ := set $spec.template.metadata.annotations "peerkeeper.io/role-arn" $values.credentials.roleARN }}
  {{- else if $values.credentials.roleARN }}
    {{- fail "credentials.roleARN has no use with credentials.source=no-cloud" }}
  {{- end }}

  {{- $env := list }}
  {{- range $container.env }}
    {{- if not (hasKey $variables .name) }}
      {{- $env = append $env . }}
    {{- end }}
  {{- end }}
  {{- range $name, $value := $variables }}
    {{- /* A long number from a values file, such as PROJECT_NUMBER, would be printed with an exponent. */}}
    {{- $text := ternary (int64 $value) $value (kindIs "float64" $value) | toString }}
    {{- $env = append $env (dict "name" $name "value" $text) }}
  {{- end }}
  {{- $_ := set $container "env" $env }}
{{- end }}
