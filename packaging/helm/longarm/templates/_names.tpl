{{/* A StatefulSet's name may have 52 characters, and "-registry" takes 9. */}}
{{- define "longarm.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-longarm") (contains "longarm" .Release.Name) -}}
{{- if gt (len $name) 43 -}}
{{- $name = print (trunc 34 $name | trimSuffix "-") "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "longarm.selector" -}}
app.kubernetes.io/name: longarm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "longarm.labels" -}}
{{ include "longarm.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list $ SUFFIX). */}}
{{- define "longarm.metadata" -}}
{{- $ := first . -}}
name: {{ include "longarm.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "longarm.labels" $ | nindent 2 }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "longarm.component" -}}
{{ include "longarm.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "longarm.secret" -}}
{{ .Values.token.existingSecret | default (print (include "longarm.name" .) "-token") }}
{{- end }}

{{- define "longarm.registry" -}}
{{- $hosts := list -}}
{{- range until (int .Values.registry.replicas) -}}
{{- $service := printf "%s-registry-%d.%s" (include "longarm.name" $) . $.Release.Namespace -}}
{{- $hosts = append $hosts (printf "%s.svc.%s:%d" $service $.Values.clusterDomain (int $.Values.registry.port)) -}}
{{- end -}}
longarm://{{ join "," $hosts }}
{{- end }}

{{/*
The origin's service is named for its contents. So a change to them replaces the mirrors too, and a new mirror can't
copy from an old origin that is still running.
*/}}
{{- define "longarm.origin" -}}
{{- $contents := list .Values.origin.volume .Values.origin.path (toString .Values.origin.revision) -}}
origin-{{ toJson $contents | sha256sum | trunc 8 }}
{{- end }}

{{- define "longarm.mebibytes" -}}
{{ mul (regexFind "^[0-9]+" .) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "..$" .)) }}
{{- end }}
