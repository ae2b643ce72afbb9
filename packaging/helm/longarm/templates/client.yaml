apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "longarm.metadata" (list . "client") | nindent 2 }}
data:
  LONGARM_REGISTRY: {{ include "longarm.registry" . | quote }}
  LONGARM_TOKEN_FILE: /run/longarm/token
  LONGARM_ENCRYPT: {{ .Values.encrypt }}
