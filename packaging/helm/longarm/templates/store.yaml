{{- with .Values.store }}
{{- if .enabled }}
{{- $capacity := include "longarm.mebibytes" .capacity }}
{{- $keys := int64 .keys | default (max 65536 (mul $capacity 1024)) }}
{{- /* The index takes 84 bytes for each key. */}}
{{- $holds := add $capacity (div (mul $keys 84) 1048576) 1 }}
{{- $store := printf "--store=%s=%sB,keys=%d%s" .name .capacity $keys (ternary ",immutable" "" .immutable) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "longarm.metadata" (list $ "store") | nindent 2 }}
spec:
  replicas: {{ int .replicas }}
  # A further pod would need its memory, and on a node's network its port.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "longarm.component" (list $ "store") | nindent 6 }}
  template:
    {{- include "longarm.server" (dict "root" $ "component" "store" "values" . "holds" $holds
          "args" (list $store (print "--name=" .service))) | nindent 4 }}
{{- end }}
{{- end }}
