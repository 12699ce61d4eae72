"""`east submit` on a Ray cluster of two machines, which share an S3 server and an MLflow server and no disk."""

import re
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import ROOT, wait_until
from tests.support.nodes import NamespaceNode, require_namespaces
from tests.support.object_stores import S3Server

pytestmark = pytest.mark.slow

HEAD_ADDRESS = "10.77.0.1"
DASHBOARD_URL = "http://127.0.0.1:8265"
TOKEN = "0123456789abcdef" * 4
IMAGE_COUNT, FILE_COUNT, STEP_COUNT = 8, 240, 30


class TwoNodeCluster:
    """A head node with one CPU, which also runs the servers, and one worker node at a time with one CPU."""

    def __init__(self, home, logs):
        self.home, self.logs, self.workers = home, logs, []
        self.s3 = S3Server(home, HEAD_ADDRESS)
        self.environment = self.s3.environment | {
            "MLFLOW_TRACKING_URI": f"http://{HEAD_ADDRESS}:5000",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "RAY_AUTH_TOKEN": TOKEN,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_worker_niceness": "0",
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "10",  # Ray Train first waits this long for the lost node
            "RAY_health_check_period_ms": "1000",  # detect the lost node sooner
            "RAY_health_check_timeout_ms": "4000",
        }
        self.head = NamespaceNode(HEAD_ADDRESS, home, self.environment)

    def start(self):
        head = self.head
        head.create_bridge()
        head.spawn(*self.s3.command, log=self.logs / "s3.log")
        head.run("sh", "-c", "echo {} > ray_bootstrap_config.yaml")  # disables Ray's cloud metadata probe
        self._start_ray(head, "--head", "--port=6379")
        mlflow = ["mlflow", "server", "--host", HEAD_ADDRESS, "--workers=1", "--backend-store-uri=sqlite:///mlflow.db"]
        head.spawn(*mlflow, log=self.logs / "mlflow.log", env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
        wait_until(lambda: head.call(self.s3.try_create_bucket), "the S3 server")

    def add_worker(self):
        worker = NamespaceNode(f"10.77.0.{len(self.workers) + 2}", self.home, self.environment)
        self.workers.append(worker)
        worker.connect_to_bridge(self.head)
        self._start_ray(worker, f"--address={HEAD_ADDRESS}:6379")
        return worker

    def _start_ray(self, node, *role):
        resource_flags = ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=300000000"]
        node.run("ray", "start", *role, f"--node-ip-address={node.address}", *resource_flags)

    def submit(self, *arguments, **settings):
        return self.head.run("east", "submit", "--address", DASHBOARD_URL, *arguments, **settings)

    def submit_and_kill_worker(self, worker, is_in_progress, *command):
        """Run a job, kill the worker node once `is_in_progress(log)`, and return the job's log."""
        log = self.logs / f"{command[0]}.log"
        job = self.head.spawn("east", "submit", "--address", DASHBOARD_URL, "--", *command, log=log)
        wait_until(lambda: job.poll() is not None or is_in_progress(log.read_text()), "the job to make progress", 600)
        assert job.poll() is None, log.read_text()
        worker.kill()
        with suppress(subprocess.TimeoutExpired):
            job.wait(600)
        assert job.returncode == 0, log.read_text()
        return log.read_text()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_namespaces()
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # short, for Ray's sockets
        cluster = TwoNodeCluster(Path(home), tmp_path_factory.mktemp("logs"))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.head.run("cp", "-rL", "ray/session_latest/logs", cluster.logs / "head", check=False)
            for node in (*cluster.workers, cluster.head):
                node.kill()


def upload_inputs():
    from east_core.datasets.synth import render_sample
    from pipelines.storage import Location
    from tests.support.batch import make_word_image

    bucket = Location.parse("s3://east")
    samples = [render_sample(seed, size=320) for seed in range(IMAGE_COUNT)]
    for index, sample in enumerate(samples):
        lines = [",".join(str(round(value)) for value in quad.ravel().tolist()) + ",word" for quad in sample.quads]
        (bucket / f"images/img_{index}.jpg").write_bytes(sample.image)
        (bucket / f"labels/gt_img_{index}.txt").write_bytes("\n".join(lines).encode())
    for index in range(FILE_COUNT):
        (bucket / f"scans/{index}.png").write_bytes(make_word_image(index % IMAGE_COUNT))


def is_mlflow_listening():
    with socket.socket() as probe:
        return probe.connect_ex((HEAD_ADDRESS, 5000)) == 0


def get_training_runs():
    """Return the status of each run and the last step with a logged loss."""
    from mlflow import MlflowClient

    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("east-train").experiment_id])
    steps = [max(point.step for point in client.get_metric_history(run.info.run_id, "loss")) for run in runs]
    return [(run.info.status, step) for run, step in zip(runs, steps, strict=True)]


def count_parts():
    from tests.support.batch import list_part_names

    return len(list_part_names("s3://east/words"))


def read_batch_output():
    from pipelines.storage import Location
    from tests.support.batch import read_rows

    output = Location.parse("s3://east/words")
    assert (output / "_SUCCESS").exists()
    return read_rows(output)


def test_job_runs_the_uploaded_code_and_returns_its_output_and_exit_code(cluster):
    script = "import os, sys, pipelines; print(pipelines.__file__, os.environ['NOTE'], sys.argv[1]); sys.exit(7)"
    process = cluster.submit("--env", "NOTE=a b", "--", "python", "-c", script, "$(id) 'c'", check=False)
    assert process.returncode == 7
    assert re.search(r"/py_modules_files/\S+/pipelines/__init__.py a b \$\(id\) 'c'$", process.stdout, re.MULTILINE)
    assert TOKEN not in process.stdout + process.stderr


def test_wrong_token_is_a_one_line_error(cluster):
    process = cluster.submit("--", "true", env={"RAY_AUTH_TOKEN": "wrong"}, check=False)
    assert process.returncode == 1
    assert re.fullmatch(r"east: .*RAY_AUTH_TOKEN.*\n", process.stderr)


def test_ray_job_submit_accepts_runtime_env_yaml(cluster):
    submit = ["ray", "job", "submit", "--address", DASHBOARD_URL, "--runtime-env", "runtime_env.yaml"]
    process = cluster.head.run("env", "--chdir", ROOT, *submit, "--", "python", "-m", "pipelines.cli", "--help")
    assert "Usage: east" in process.stdout


@pytest.mark.timeout(1800)
def test_training_and_batch_survive_a_node_failure(cluster):
    cluster.head.call(upload_inputs)
    wait_until(lambda: cluster.head.call(is_mlflow_listening), "the MLflow server")
    worker = cluster.add_worker()

    prepare = ["--", "prepare", "--format", "icdar", "--images", "s3://east/images", "--labels", "s3://east/labels"]
    rejected = cluster.submit(*prepare, "-o", "data", check=False)
    assert rejected.returncode == 1
    assert f"east: {cluster.home}/data is a local path" in rejected.stdout
    assert f"{IMAGE_COUNT} images" in cluster.submit(*prepare, "-o", "s3://east/data").stdout

    settings = [f"steps={STEP_COUNT}", "batch_size=2", "crop_size=128", "checkpoint_every=5"]
    train = ["train", "finetune", "--data", "s3://east/data", "-o", "s3://east/run", "--register", "east@new"]
    train += ["--workers", 2, *(f"--set={setting}" for setting in settings)]
    log = cluster.submit_and_kill_worker(worker, lambda log: "Checkpoint at step" in log, *train)
    assert "Training from step 0 on 2 CPU workers" in log
    assert re.search(r"Training from step [1-9]\d* on 1 CPU worker", log), log
    assert cluster.head.call(get_training_runs) == [("FINISHED", STEP_COUNT)]

    worker = cluster.add_worker()
    batch = ["batch", "s3://east/scans", "-o", "s3://east/words", "--model", "models:/east@new", "--part-files", 8]
    cluster.submit_and_kill_worker(
        worker, lambda _: worker.has_process("ray::MapWorker") and cluster.head.call(count_parts) >= 2, *batch
    )
    rows = cluster.head.call(read_batch_output)
    assert sorted(row["uri"] for row in rows) == sorted(f"s3://east/scans/{index}.png" for index in range(FILE_COUNT))
    detections = {int(Path(row["uri"]).stem): row["detections"] for row in rows}
    assert all(detections[index] and detections[index] == detections[index % IMAGE_COUNT] for index in detections)
