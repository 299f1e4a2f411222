{{- if and (eq .Values.placement "behind") .Values.registerAPIServices }}
{{- range .Values.manifests }}
{{- if eq .kind "APIService" }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: {{ quote .metadata.name }}
  labels:
    {{- include "portico.labels" $ | nindent 4 }}
  {{- if $.Values.tls.issuerRef }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ include "portico.name" $ }}-serving
  {{- end }}
spec:
  {{- pick .spec "group" "version" "groupPriorityMinimum" "versionPriority" | toYaml | nindent 2 }}
  service:
    namespace: {{ quote $.Release.Namespace }}
    name: {{ include "portico.name" $ }}
    port: {{ $.Values.service.port }}
  {{- if not $.Values.tls.issuerRef }}
  caBundle: {{ required "to register APIServices, set tls.caBundle to the base64 of the serving certificate's CA" $.Values.tls.caBundle | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
