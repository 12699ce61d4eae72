# The runtime environment of a Ray job. `east submit` uses it, and so can Ray's own client, from a checkout:
#   ray job submit --runtime-env runtime_env.yaml -- python -m pipelines.cli batch s3://bucket/scans -o s3://bucket/words
# Libraries belong in the image (cluster/Dockerfile). Secrets belong in the nodes' environment: Ray logs this file.
py_modules: [east_core, pipelines]
excludes: ["*.pyc"]
env_vars:
  PYTHONUNBUFFERED: "1"
