# The image of every node, with or without a GPU: torch's wheels bring CUDA 13, the host brings the driver.
#   docker build -f cluster/Dockerfile -t REGISTRY/east:0.3.0.dev0 .
FROM python:3.11-slim-bookworm

# g++: torch.compile. openssh-client, rsync: the cluster launcher's head sets up workers with them.
# wget: KubeRay's probes. Fonts: PDFs without embedded fonts, and `east synth`. tesseract-ocr: --recognizer tesseract.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ openssh-client rsync wget \
        fonts-dejavu-core fonts-liberation fonts-noto-cjk fonts-noto-core tesseract-ocr \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.14.0

# Into the system's Python, so that login shells find `ray` too. The libraries come first: they change least.
ENV UV_PROJECT_ENVIRONMENT=/usr/local UV_NO_CACHE=1
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --inexact --no-dev --no-install-project
COPY README.md LICENSE ./
COPY east_core east_core
COPY pipelines pipelines
RUN uv sync --locked --inexact --no-dev --no-editable

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0

# The NVIDIA container runtime exposes no GPU to an image that does not request one, as under the cluster launcher.
# Kubernetes' device plugin overrides the first variable with the GPUs of the pod.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here instead.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# Compile the numba kernels now, not in each new pod.
RUN python -c "from east_core import Detector; Detector().warm_up()"
