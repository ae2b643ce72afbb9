{{- with .Values.mirrors }}
{{- if .enabled }}
{{- $origin := $.Values.origin }}
{{- if eq (empty .from) (empty $origin.volume) }}
{{- fail "the mirrors need one source; set either origin.volume or mirrors.from" }}
{{- end }}
{{- $holds := include "longarm.mebibytes" (required "set mirrors.size to at least the checkpoint's size, such as 20Gi" .size) }}
{{- $from := .from | default (printf "@%s/%s" (include "longarm.origin" $) .region) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "longarm.metadata" (list $ "mirror") | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ .maxUnavailable }}}
  selector:
    matchLabels:
      {{- include "longarm.component" (list $ "mirror") | nindent 6 }}
  template:
    {{- include "longarm.server" (dict "root" $ "component" "mirror" "values" . "holds" $holds
          "args" (list (print .region "=" $from) (print "--name=" .service) (print "--timeout=" .timeout))) | nindent 4 }}
{{- if $origin.volume }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "longarm.metadata" (list $ "origin") | nindent 2 }}
spec:
  replicas: 1
  # A further pod would need the volume, which only one node may be able to mount.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "longarm.component" (list $ "origin") | nindent 6 }}
  template:
    {{- $source := print .region "=" (clean (print "/srv/source/" $origin.path)) }}
    {{- include "longarm.server" (dict "root" $ "component" "origin" "values" $origin "holds" $holds
          "volume" $origin.volume "args" (list $source (print "--name=" (include "longarm.origin" $)))) | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
