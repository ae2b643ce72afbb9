{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "longarm.metadata" (list $ "servers") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "longarm.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # On every port, since mirrors pass bytes on through a free one.
    - from:
        - podSelector:
            matchLabels:
              {{- include "longarm.selector" $ | nindent 14 }}
    {{- with .clients }}
    - from: {{ toJson . }}
      ports: [{port: longarm}]
    {{- end }}
    {{- with .scrapers }}
    - from: {{ toJson . }}
      ports: [{port: metrics}]
    {{- end }}
{{- end }}
{{- end }}
