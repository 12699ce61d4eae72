# The endpoint, for `serve deploy cluster/serve.yaml` and for the RayService's serveConfigV2.
# Clients on other machines are rejected until EAST_API_KEY is set on every node. See docs/serving.md.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
controller_options: # for the controller and the proxies: less CPU time per request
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
      model: small # change it and deploy again to roll out another model
      options: {} # defaults for requests, such as {lines: true}
      scaling:
        min_replicas: 1
        max_replicas: 8
        cpus: 2
        gpus: 0 # 1 gives each replica a GPU, 0.25 puts four replicas on one
        gateways: 2
