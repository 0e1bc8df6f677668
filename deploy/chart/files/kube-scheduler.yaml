# The stock kube-scheduler that runs beside `gpufence scheduler`. Rendered with Helm's `tpl`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  # The extender follows this Lease, so it must stay on even with one replica.
  leaderElect: true
  resourceName: gpufence-scheduler
  resourceNamespace: "{{ .Release.Namespace }}"
clientConnection:
  qps: 200
  burst: 400
# Never fewer than 100 feasible nodes. If none of them has room, the extender has more sampled.
percentageOfNodesToScore: 10
profiles:
  - schedulerName: gpufence
# It names no managedResources, since a pod can ask for GPU memory by an annotation alone.
extenders:
  - urlPrefix: https://127.0.0.1:8888
    enableHTTPS: true
    # One key, made at the pod's start, proves each container to the other.
    tlsConfig:
      caFile: /run/gpufence/key.pem
      certFile: /run/gpufence/key.pem
      keyFile: /run/gpufence/key.pem
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 1
    nodeCacheCapable: true
    httpTimeout: 30s
    # If true, a pod would be bound with no GPU whenever the extender is down.
    ignorable: false
