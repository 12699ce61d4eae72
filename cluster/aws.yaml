# A cluster of EC2 machines for Ray's cluster launcher. Set the image, the AMI and the profiles, then:
#   ray up cluster/aws.yaml           creates the head, and gives it this machine's Ray token
#   ray dashboard cluster/aws.yaml    forwards it to http://127.0.0.1:8265, where `east submit` looks
cluster_name: east
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider: {type: aws, region: us-east-1, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}
docker:
  image: REGISTRY/east:0.3.0.dev0
  container_name: east
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # the head runs the driver and nothing else
    node_config:
      InstanceType: m7i.xlarge
      ImageId: &ami AMI # one with Docker, the NVIDIA container toolkit and a driver for CUDA 13
      IamInstanceProfile: {Name: HEAD_PROFILE} # may start workers, pass them their profile, and use the bucket
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: *ami
      IamInstanceProfile: {Name: WORKER_PROFILE} # may use the bucket
      BlockDeviceMappings: *disk

# The image has everything. Left out, these would install a nightly Ray over it.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
