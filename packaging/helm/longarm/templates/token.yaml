{{- if not .Values.token.existingSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "longarm.secret" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "longarm.metadata" (list . "token") | nindent 2 }}
# Applying a manifest that was rendered with another token then fails, instead of locking the clients out.
immutable: true
data:
  token: {{ dig "data" "token" "" $earlier | default (randAlphaNum 64 | b64enc) | quote }}
{{- end }}
