# Generated from core/usage_format.py by: python -m tests.chart.usage_schema
description: The GPU memory that one workload used on one node. The node's agent writes it.
type: object
x-kubernetes-preserve-unknown-fields: true
properties:
  version: {type: integer}
  settled: {description: 'Up to then, a pod not in pods has been counted.', type: string, format: date-time}
  template:
    description: The request, asking containers and labels of the newest pod.
    type: object
    x-kubernetes-preserve-unknown-fields: true
    properties:
      created: {type: string, format: date-time}
      containers:
        type: array
        items:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            role:
              enum: [app, init, sidecar]
              type: string
            name: {type: string, maxLength: 256}
            memory: {type: integer, minimum: 0, maximum: 9007199254740991}
        maxItems: 4096
      labels:
        type: object
        additionalProperties: {type: string}
      quota: {type: integer, minimum: 0, maximum: 9007199254740991}
      gpus: {type: integer, minimum: 0, maximum: 9007199254740991}
  running: {description: A pod ran at the last write., type: boolean}
  lastDay: {type: string, maxLength: 256}
  pods:
    type: array
    items:
      description: The last figures of a pod that runs, or has lately finished.
      type: object
      x-kubernetes-preserve-unknown-fields: true
      properties:
        time: {type: string, format: date-time}
        uid: {type: string, maxLength: 256}
        name: {type: string, maxLength: 256}
        enforcement: {type: string, maxLength: 256}
        finished: {type: boolean}
        failed: {type: boolean}
        gpus:
          type: array
          items:
            description: A pod's figures on one GPU, in bytes. Utilization is a percentage.
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              uuid: {type: string, maxLength: 256, minLength: 1}
              index: {type: integer, minimum: 0, maximum: 9007199254740991}
              quota: {type: integer, minimum: 0, maximum: 9007199254740991}
              used: {type: integer, minimum: 0, maximum: 9007199254740991}
              peak: {type: integer, minimum: 0, maximum: 9007199254740991}
              overhead: {type: integer, minimum: 0, maximum: 9007199254740991}
              contextEstimate: {type: integer, minimum: 0, maximum: 9007199254740991}
              utilization: {type: integer, minimum: 0, maximum: 9007199254740991}
          maxItems: 128
        refusals: {type: integer, minimum: 0, maximum: 9007199254740991}
        largestRefused: {type: integer, minimum: 0, maximum: 9007199254740991}
    maxItems: 4096
  days:
    type: array
    items:
      description: The pods that ran with one request on one UTC day. Sizes are in bytes.
      type: object
      x-kubernetes-preserve-unknown-fields: true
      properties:
        date: {type: string, format: date}
        quota: {type: integer, minimum: 0, maximum: 9007199254740991}
        gpus: {type: integer, minimum: 0, maximum: 9007199254740991}
        seconds: {type: integer, minimum: 0, maximum: 9007199254740991}
        askedMiBSeconds: {type: integer, minimum: 0, maximum: 9007199254740991}
        usedMiBSeconds: {type: integer, minimum: 0, maximum: 9007199254740991}
        overheadMiBSeconds: {type: integer, minimum: 0, maximum: 9007199254740991}
        busyPercentSeconds: {type: integer, minimum: 0, maximum: 9007199254740991}
        busyKnownSeconds: {type: integer, minimum: 0, maximum: 9007199254740991}
        pods: {type: integer, minimum: 0, maximum: 9007199254740991}
        finished: {type: integer, minimum: 0, maximum: 9007199254740991}
        peak: {type: integer, minimum: 0, maximum: 9007199254740991}
        gpuPeak: {type: integer, minimum: 0, maximum: 9007199254740991}
        contextEstimate: {type: integer, minimum: 0, maximum: 9007199254740991}
        refusals: {type: integer, minimum: 0, maximum: 9007199254740991}
        largestRefused: {type: integer, minimum: 0, maximum: 9007199254740991}
        failed: {type: integer, minimum: 0, maximum: 9007199254740991}
    maxItems: 4096
  evidence:
    description: What else was seen of the pods and the days that bears on their need.
    type: object
    x-kubernetes-preserve-unknown-fields: true
    properties:
      pods:
        type: array
        items:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            uid: {type: string, maxLength: 256}
            observed: {type: integer, minimum: 0, maximum: 9007199254740991}
            succeeded: {type: integer, minimum: 0, maximum: 9007199254740991}
            restarts: {type: integer, minimum: 0, maximum: 9007199254740991}
            recovered: {type: integer, minimum: 0, maximum: 9007199254740991}
            largestPossible: {type: integer, minimum: 0, maximum: 9007199254740991}
            afterLook: {type: integer, minimum: 0, maximum: 9007199254740991}
            inOneGo: {type: integer, minimum: 0, maximum: 9007199254740991}
        maxItems: 4096
      days:
        type: array
        items:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            date: {type: string, format: date}
            quota: {type: integer, minimum: 0, maximum: 9007199254740991}
            gpus: {type: integer, minimum: 0, maximum: 9007199254740991}
            observed: {type: integer, minimum: 0, maximum: 9007199254740991}
            succeeded: {type: integer, minimum: 0, maximum: 9007199254740991}
            restarts: {type: integer, minimum: 0, maximum: 9007199254740991}
            recovered: {type: integer, minimum: 0, maximum: 9007199254740991}
            largestPossible: {type: integer, minimum: 0, maximum: 9007199254740991}
            afterLook: {type: integer, minimum: 0, maximum: 9007199254740991}
            inOneGo: {type: integer, minimum: 0, maximum: 9007199254740991}
        maxItems: 4096
  workload:
    description: The pods' top owner.
    type: object
    x-kubernetes-preserve-unknown-fields: true
    properties:
      kind: {type: string, maxLength: 256, minLength: 1}
      name: {type: string, maxLength: 256, minLength: 1}
      apiVersion: {type: string, maxLength: 256}
  node: {type: string, maxLength: 256}
required: [version]
