{{/* What every pod has. It ends with the list of volumes. */}}
{{- define "longarm.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
volumes:
  - name: token
    secret:
      secretName: {{ include "longarm.secret" . | quote }}
      items: [{key: token, path: token}]
{{- end }}

{{/* What every container has. It takes (list $ CAPABILITIES), and ends with the list of mounts. */}}
{{- define "longarm.container" -}}
{{- $ := first . -}}
{{- $repository := required "set image.repository to where you pushed the image of packaging/Dockerfile" $.Values.image.repository -}}
name: longarm
image: {{ printf "%s:%s" $repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    {{- with last . }}
    add: {{ toJson . }}
    {{- end }}
envFrom:
  - configMapRef: {name: {{ include "longarm.name" $ }}-client}
volumeMounts:
  - {name: token, mountPath: /run/longarm, readOnly: true}
{{- end }}

{{/*
The template of a server's pod. It takes a dict:
  root, component   $, and the label that tells the kinds of server apart
  values            that kind's table of values
  args              what it serves
  holds             the MiB that this takes. The registry has none: it is always on the pods' network, without RDMA.
  volume            optional; it is mounted at /srv/source
*/}}
{{- define "longarm.server" -}}
{{- $all := .root.Values -}}
{{- $rdma := and $all.rdma.enabled (hasKey . "holds") -}}
{{- if and $rdma (eq $all.encrypt "always") -}}
{{- fail "encrypt=always never uses RDMA; set encrypt=auto or rdma.enabled=false" -}}
{{- end -}}
metadata:
  labels:
    {{- include "longarm.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
    {{- with $all.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $all.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "longarm.pod" .root | nindent 2 }}
    {{- with .volume }}
    - name: source
      {{- toYaml . | nindent 6 }}
    {{- end }}
  {{- if and $all.hostNetwork (hasKey . "holds") }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  {{- range $key, $value := pick .values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- if hasKey .values "replicas" }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "longarm.component" (list .root .component) | nindent 10 }}
  {{- end }}
  containers:
    - {{ include "longarm.container" (list .root (ternary (list "IPC_LOCK") list $rdma)) | indent 6 | trim }}
        {{- if .volume }}
        - {name: source, mountPath: /srv/source, readOnly: true}
        {{- end }}
      {{- /*
      A pod can't set its locked-memory limit, and a user other than root gets IPC_LOCK only from a file that carries it.
      Such a program ignores LONGARM_ variables, so everything is an option. The variables are for `kubectl exec`.
      */}}
      command: [{{ ternary "longarm-ipc-lock" "longarm" $rdma }}, serve]
      args:
        {{- range .args }}
        - {{ quote . }}
        {{- end }}
        - "--listen={{ $all.listen }}:{{ int .values.port }}"
        - "--metrics=[$(POD_IP)]:{{ int .values.metricsPort }}"
        - "--registry={{ include "longarm.registry" .root }}"
        - "--token-file=/run/longarm/token"
        - "--encrypt={{ $all.encrypt }}"
        - "--log-level={{ $all.logLevel }}"
        {{- range .values.extraArgs }}
        - {{ quote . }}
        {{- end }}
      env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      ports:
        - {name: longarm, containerPort: {{ int .values.port }}}
        - {name: metrics, containerPort: {{ int .values.metricsPort }}}
      readinessProbe:
        httpGet: {path: /ready, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 5
      {{- /* Unlike /ready, this answers while the server loads, copies or waits for its source. */}}
      livenessProbe:
        httpGet: {path: /metrics, port: metrics}
        periodSeconds: 20
        timeoutSeconds: 10
        failureThreshold: 9
      resources:
        {{- if hasKey . "holds" }}
        {{- $headroom := include "longarm.mebibytes" $all.memoryHeadroom }}
        requests: {cpu: {{ quote .values.cpu }}, memory: {{ add .holds (min 256 $headroom) }}Mi}
        limits:
          memory: {{ add .holds $headroom }}Mi
          {{- if $rdma }}
          {{ $all.rdma.resource }}: {{ int $all.rdma.count }}
          {{- end }}
        {{- else }}
        requests: {cpu: {{ quote .values.cpu }}, memory: {{ min 256 (include "longarm.mebibytes" .values.memory) }}Mi}
        limits: {memory: {{ .values.memory }}}
        {{- end }}
{{- end }}
