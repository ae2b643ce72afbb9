{{- $name := print (include "longarm.name" .) "-registry" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "longarm.metadata" (list . "registry") | nindent 2 }}
spec:
  replicas: {{ .Values.registry.replicas }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  # A host takes 10 s to fill again, and an upgrade must not stop the next one before that.
  minReadySeconds: 15
  selector:
    matchLabels:
      {{- include "longarm.component" (list . "registry") | nindent 6 }}
  template:
    {{- include "longarm.server" (dict "root" . "component" "registry" "values" .Values.registry
          "args" (list "--host-registry")) | nindent 4 }}
{{- range until (int .Values.registry.replicas) }}
---
# Each host has a Service of its own, so its address outlasts its pod and no cache of names goes stale.
apiVersion: v1
kind: Service
metadata:
  {{- include "longarm.metadata" (list $ (printf "registry-%d" .)) | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }}
  ports:
    - {name: longarm, port: {{ int $.Values.registry.port }}, targetPort: longarm}
{{- end }}
{{- if gt (int .Values.registry.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "longarm.metadata" (list . "registry") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "longarm.component" (list . "registry") | nindent 6 }}
{{- end }}
