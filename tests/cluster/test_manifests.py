"""The files in cluster/, against the schemas of KubeRay and Ray and against the rest of the project."""

import json
import re
import shlex
import tomllib

import jsonschema
import pytest
import typer
import yaml

from pipelines.cli import build_app
from tests.support import ROOT

CLUSTER_DIRECTORY = ROOT / "cluster"
JOBS = ["rayjob-train.yaml", "rayjob-batch.yaml"]
MANIFESTS = [*JOBS, "rayservice.yaml"]


def load_yaml(name):
    return yaml.safe_load((CLUSTER_DIRECTORY / name).read_text())


def get_cluster_spec(name):
    spec = load_yaml(name)["spec"]
    return spec.get("rayClusterSpec") or spec["rayClusterConfig"]


def make_strict(schema):
    """Return `schema` with unknown keys rejected at every level. Kubernetes would drop them silently."""
    if isinstance(schema, list):
        return [make_strict(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return extra | {key: make_strict(part) for key, part in schema.items()}


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_match_the_kuberay_schemas(shared_directory, name):
    manifest = load_yaml(name)
    schema = json.loads((shared_directory / f"data/kuberay/{manifest['kind'].lower()}s.v1.schema.json").read_text())
    validator = jsonschema.Draft7Validator(make_strict(schema))
    validator.validate(manifest)
    manifest["spec"]["suspended"] = True
    assert not validator.is_valid(manifest)


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_have_the_locked_ray_one_image_and_a_token(name):
    locked = {
        package["name"]: package["version"] for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    }
    spec = get_cluster_spec(name)
    groups = [spec["headGroupSpec"], *spec["workerGroupSpecs"]]
    images = {container["image"] for group in groups for container in group["template"]["spec"]["containers"]}
    assert images == {load_yaml("aws.yaml")["docker"]["image"]} == {f"REGISTRY/east:{locked['east-ray']}"}
    assert spec["rayVersion"] == locked["ray"]
    assert spec["authOptions"] == {"mode": "token"}


@pytest.mark.parametrize("name", JOBS)
def test_entrypoints_are_command_lines_of_east(name):
    program, command, *arguments = shlex.split(load_yaml(name)["spec"]["entrypoint"])
    parsed = typer.main.get_command(build_app(command)).commands[command].make_context(command, arguments)
    assert program == "east"
    assert parsed.params["output"].startswith("s3://")


def test_the_service_runs_serve_yaml_and_has_capacity_for_it():
    config = yaml.safe_load(load_yaml("rayservice.yaml")["spec"]["serveConfigV2"])
    assert config == load_yaml("serve.yaml")
    scaling = config["applications"][0]["args"]["scaling"]
    [group] = get_cluster_spec("rayservice.yaml")["workerGroupSpecs"]
    cpus = int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    assert group["maxReplicas"] * (cpus // scaling["cpus"]) > scaling["max_replicas"]


def test_the_launcher_file_matches_the_ray_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(load_yaml("aws.yaml"))
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


def test_the_dockerfile_copies_what_the_wheel_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    lines = re.findall(r"^COPY (.+) \S+$", (CLUSTER_DIRECTORY / "Dockerfile").read_text(), re.MULTILINE)
    expected_paths = {"pyproject.toml", "uv.lock", project["project"]["readme"], *project["project"]["license-files"]}
    assert set(" ".join(lines).split()) == expected_paths | set(
        project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    )


def test_the_image_requests_gpus_and_has_what_the_launcher_and_pdfs_need():
    dockerfile = (CLUSTER_DIRECTORY / "Dockerfile").read_text().replace("\\\n", " ")
    words = {word for line in dockerfile.splitlines() if line.startswith(("RUN", "ENV")) for word in line.split()}
    assert words >= {"NVIDIA_VISIBLE_DEVICES=all", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64"}
    assert words >= {"openssh-client", "rsync", "fonts-noto-cjk"}


@pytest.mark.parametrize("name", MANIFESTS)
def test_only_containers_that_reserve_a_gpu_see_one(name):
    spec = get_cluster_spec(name)
    for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
        [container] = group["template"]["spec"]["containers"]
        hides_gpus = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container.get("env", [])
        assert hides_gpus != ("nvidia.com/gpu" in container["resources"]["limits"])
