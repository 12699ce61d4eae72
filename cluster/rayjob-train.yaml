# Training on GPU workers that the autoscaler adds when the job requests them.
# Set the image and the bucket, then: kubectl apply -f cluster/rayjob-train.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: east-train
spec:
  entrypoint: >-
    east train small --data s3://BUCKET/data/train --val s3://BUCKET/data/val -o s3://BUCKET/runs/small
    --device gpu --workers 2 --register east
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
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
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
                  limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"} # the CPUs make the crops
