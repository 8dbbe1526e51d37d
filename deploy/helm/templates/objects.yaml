{{- /*
The chart has no manifests of its own. It reads those of the kustomize overlays, through the links
in kustomize/, and applies the values to them.
*/ -}}
{{- $files := list
  (printf "crds/%s/crds.yaml" .Values.api)
  "base/rbac.yaml"
  "base/reader.yaml"
  "base/operator.yaml"
  "monitoring/reader.yaml"
}}
{{- if eq .Values.monitoring "platform" }}
  {{- $files = concat $files (list "monitoring/alerts.yaml" "monitoring/scrape.yaml") }}
{{- else if eq .Values.monitoring "user-workload" }}
  {{- $files = concat $files (list "monitoring/alerts.yaml" "components/user-workload-monitoring/scrape.yaml") }}
{{- end }}

{{- range $file := $files }}
  {{- range $document := include "peerkeeper.read" (list $ $file) | splitList "\n---\n" }}
    {{- $object := fromYaml $document }}
    {{- $_ := required (printf "%s cannot be read: %v" $file $object.Error) $object.kind }}
    {{- $requestsCredentials := eq $.Values.credentials.source "credentials-request" }}
    {{- if or $requestsCredentials (ne $object.metadata.name "peerkeeper-credentials") }}
      {{- include "peerkeeper.metadata" (list $ $object) }}
      {{- if eq $object.kind "Deployment" }}
        {{- include "peerkeeper.deployment" (list $ $object) }}
      {{- end }}
---
{{ toYaml $object }}
    {{- end }}
  {{- end }}
{{- end }}
