{{- define "portico.name" -}}
{{- $name := ternary .Release.Name (printf "%s-portico" .Release.Name) (contains "portico" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "portico.selector" -}}
app.kubernetes.io/name: portico
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "portico.labels" -}}
{{ include "portico.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "portico.metadata" -}}
name: {{ include "portico.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "portico.labels" . | nindent 2 }}
{{- end -}}

{{- define "portico.servingSecret" -}}
{{- if not (or .Values.tls.secretName .Values.tls.issuerRef) -}}
{{- fail "portico needs a serving certificate: set tls.secretName, or tls.issuerRef for cert-manager" -}}
{{- end -}}
{{- .Values.tls.secretName | default (printf "%s-serving" (include "portico.name" .)) -}}
{{- end -}}

{{/* Empty when there is no proxy certificate. */}}
{{- define "portico.proxySecret" -}}
{{- if or .Values.proxyClient.secretName .Values.proxyClient.issuerRef -}}
{{- .Values.proxyClient.secretName | default (printf "%s-proxy" (include "portico.name" .)) -}}
{{- else if eq .Values.placement "behind" -}}
{{- fail "behind kube-apiserver, portico needs a proxy certificate: set proxyClient.secretName or proxyClient.issuerRef" -}}
{{- end -}}
{{- end -}}
