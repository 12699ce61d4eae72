# The endpoint, on CPU workers that autoscale with its replicas. Set the image, then:
#   kubectl create secret generic east-api --from-file=EAST_API_KEY=FILE
#   kubectl apply -f cluster/rayservice.yaml
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: east
spec:
  # The same as serve.yaml, which explains it.
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0
      port: 8000
    controller_options:
      runtime_env:
        env_vars:
          RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
          RAY_SERVE_CONTROL_LOOP_INTERVAL_S: "0.5"
          RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "5000"
          RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: pipelines.serve.proxy.configure_proxy
          RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "2147483647"
          RAY_max_direct_call_object_size: "1048576"
    applications:
      - name: east
        route_prefix: /
        import_path: pipelines.serve:build
        args:
          model: small
          options: {}
          scaling:
            min_replicas: 1
            max_replicas: 8
            cpus: 2
            gpus: 0
            gateways: 2
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/east:0.3.0.dev0
              env: &no_gpus
                - {name: NVIDIA_VISIBLE_DEVICES, value: void} # or, on a GPU node, this pod would use other pods' GPUs
              envFrom: &environment
                - secretRef: {name: east-api}
                - secretRef: {name: east, optional: true} # for a model in a bucket or in MLflow
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 5 # two replicas each: capacity for max_replicas, and one more during a roll-out
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *no_gpus
                envFrom: *environment
                resources:
                  limits: {cpu: "4", memory: 8Gi} # for GPUs: add nvidia.com/gpu, remove `env`, set `gpus` above
