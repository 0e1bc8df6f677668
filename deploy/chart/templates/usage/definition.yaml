# A template, since Helm never upgrades what is in crds/. Deleting it would delete all history.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuusages.gpufence.io
  labels:
    {{- include "gpufence.labels" (dict "root" . "component" "usage") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: gpufence.io
  scope: Namespaced
  names:
    kind: GpuUsage
    plural: gpuusages
    singular: gpuusage
  versions:
    - name: v1
      served: true
      storage: true
      selectableFields:
        - jsonPath: .node
        - jsonPath: .running
        - jsonPath: .lastDay
      additionalPrinterColumns:
        - {name: Kind, type: string, jsonPath: .workload.kind}
        - {name: Workload, type: string, jsonPath: .workload.name}
        - {name: Node, type: string, jsonPath: .node}
        - {name: Running, type: boolean, jsonPath: .running}
        - {name: Last day, type: string, jsonPath: .lastDay}
      schema:
        # Unknown fields are kept, so that a rolled-back chart prunes nothing of a later release's.
        openAPIV3Schema:
          description: >-
            The GPU memory that one workload used on one node. The node's agent writes it;
            gpufence top, report and recommend read it.
          type: object
          x-kubernetes-preserve-unknown-fields: true
          required: [version]
          properties:
            version:
              description: The version of the format.
              type: integer
            workload:
              description: The apiVersion, kind and name of the pods' top owner.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            node:
              description: The node's name.
              type: string
            running:
              description: Whether a pod was running when the agent last wrote.
              type: boolean
            lastDay:
              description: The date of the latest roll-up.
              type: string
            settled:
              description: Up to this time, a pod that is not in pods has been counted.
              type: string
            template:
              description: The request, asking containers and labels of the newest pod.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            pods:
              description: The last figures of running and lately finished pods, in bytes.
              type: array
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            evidence:
              description: What else was seen of the pods and days that bears on their need.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            days:
              description: One roll-up for each UTC day and request.
              type: array
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
