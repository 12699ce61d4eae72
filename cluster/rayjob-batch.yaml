# Batch detection on one to eight GPU workers.
# Set the image and the bucket, then: kubectl apply -f cluster/rayjob-batch.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: east-batch
spec:
  entrypoint: >-
    east batch s3://BUCKET/scans -o s3://BUCKET/words
  backoffLimit: 2 # after a lost head, the same command resumes on a new cluster
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # the head runs the driver and nothing else
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/east:0.3.0.dev0
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void} # or, on a GPU node, this pod would use other pods' GPUs
              envFrom: &environment
                - secretRef: {name: east, optional: true} # MLFLOW_TRACKING_URI, and AWS_* where pods have no role
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *environment
                resources:
                  limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"} # the CPUs decode and merge
