# Sizes are whole numbers of Mi, Gi or Ti.

image:
  # Required. Build packaging/Dockerfile, and push it to where the nodes can pull it.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

token:
  # A Secret of yours that has the key `token`. Without one, the chart makes a token once, and upgrades keep it.
  # `helm template` and Argo CD can't see the earlier token, so they need this.
  existingSecret: ""

# auto encrypts TCP between pods. always does without RDMA, which is not encrypted. never is plain TCP.
encrypt: auto
logLevel: info
clusterDomain: cluster.local
# The address that servers listen on. Give "[::]" where pods have IPv6 addresses.
listen: 0.0.0.0

rdma:
  # Gives the store, the origin and the mirrors a device, and the right to lock their memory.
  enabled: false
  # What your RDMA device plugin offers, and how many of them each pod gets.
  resource: rdma/hca
  count: 1

# Puts the store, the origin and the mirrors on their nodes' network. RDMA needs this, or else a second network
# that podAnnotations asks for.
hostNetwork: false

# A server's memory limit is what it holds plus this, which covers the most that calls can take.
memoryHeadroom: 2560Mi

# These three are for every pod.
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

registry:
  # 1 or 3. A store that isn't immutable needs more than half of them.
  replicas: 3
  port: 7471
  metricsPort: 9471
  cpu: 100m
  # The limit. It covers the 16,384 connections that a host takes.
  memory: 1Gi
  # Further options of `longarm serve`, as --name=value.
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# Clients open it as @SERVICE/NAME.
store:
  enabled: true
  service: cache
  name: kv
  replicas: 2
  # Of each server, which takes all of it at the start.
  capacity: 1Gi
  # The most keys on each server. With 0, there is one for each KiB.
  keys: 0
  # Declares that a key always has the same value, as when it is a hash.
  immutable: false
  port: 7473
  metricsPort: 9473
  cpu: 500m
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# A copy of a checkpoint in the memory of every node. Clients open it as @SERVICE/REGION.
mirrors:
  enabled: false
  service: checkpoint
  region: weights
  # Required: at least the size of the checkpoint.
  size: ""
  # What to copy, such as @hub/llama or longarm://host/llama. Leave it empty to copy the origin below.
  from: ""
  # How long a mirror waits for its source, before it fails and is started again.
  timeout: 30m
  # Mirrors that are replaced together pass the bytes on to each other.
  maxUnavailable: 25%
  port: 7471
  metricsPort: 9471
  cpu: 500m
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# The one server that reads the checkpoint from a disk, for the mirrors.
origin:
  # Any source of a volume, such as {persistentVolumeClaim: {claimName: models, readOnly: true}}.
  volume: {}
  # A file or a folder in that volume.
  path: .
  # Change it to load the same path again.
  revision: ""
  port: 7472
  metricsPort: 9472
  cpu: 500m
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # The labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap with the label grafana_dashboard, which Grafana's sidecar loads.
  dashboard: false

# Lets in only the chart's own pods and these peers. It has no hold on pods that are on their nodes' network.
networkPolicy:
  enabled: false
  # Who reaches the servers. By default, every pod of the namespace.
  clients: [{podSelector: {}}]
  # Who reaches the metrics, which have no authentication.
  scrapers: []
