{{- /* `helm test` reaches every registry host, and every server that the registry lists, as a client would. */}}
{{- $steps := list (printf "for host in %s; do longarm status $host; done" (include "longarm.registry" . | trimPrefix "longarm://" | replace "," " ")) }}
{{- with .Values.store }}
{{- if .enabled }}
{{- $steps = append $steps (printf "longarm services %s --wait-for %d --timeout 2m" .service (int .replicas)) }}
{{- $steps = append $steps (printf "longarm status @%s" .service) }}
{{- end }}
{{- end }}
{{- if .Values.mirrors.enabled }}
{{- $steps = append $steps (printf "longarm ls @%s/%s --timeout 2m" .Values.mirrors.service .Values.mirrors.region) }}
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "longarm.metadata" (list . "test") | nindent 2 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "longarm.pod" . | nindent 2 }}
  containers:
    - {{ include "longarm.container" (list . list) | indent 6 | trim }}
      command: [sh, -exc, {{ join "\n" $steps | quote }}]
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {memory: 256Mi}
