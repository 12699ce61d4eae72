"""`prepare`, `train` and `batch` end to end on S3, GCS and Azure."""

import shutil

from pipelines.storage import Location
from pipelines.train.checkpoint import Checkpoint
from tests.support import ROOT
from tests.support.batch import read_rows
from tests.support.fault_proxy import FaultProxy, make_error_response
from tests.support.pages import RenderedPage, encode_pil_image

IMAGE_NAMES = ["2024/q1/a#1", "2024/q1/100%25 b+c", "2024/請求書/why?", "top"]


def test_prepare_train_and_batch(east, east_process, ray_cluster, start_object_store, object_store_uri):
    root = Location.parse(object_store_uri)
    team = root / "team a/50% #1"
    image = encode_pil_image(RenderedPage(300, 100).fill(22).image, "PNG")
    for name in IMAGE_NAMES:
        (team / f"scans/{name}.png").write_bytes(image)
        (team / f"labels/{name}.txt").write_bytes(b"10,10,90,10,90,40,10,40,word\n")

    result = east(
        "prepare", "--format=icdar", "--images", team / "scans", "--labels", team / "labels", "-o", team / "set"
    )
    assert result.stdout.startswith(f"{team}/set: 4 images, 4 words"), result.stderr

    # The run is limited to the prefix on S3 and GCS, and cannot write its second checkpoint.
    shutil.copytree(ROOT / "tests/fixtures/format_v1/model", "tiny")
    settings = ("start=tiny", "steps=4", "checkpoint_every=2", "batch_size=2", "crop_size=64")
    arguments = ["train", "finetune", *(f"--set={setting}" for setting in settings), "--device=cpu", "--workers=1"]
    arguments += ["--retries=0", "--data", team / "set", "-o", team / "runs/1"]
    with FaultProxy(start_object_store(root.scheme)) as proxy:
        proxy.allowed_prefix = None if root.scheme == "az" else f"{root.name}/"
        proxy.intercept = lambda request: reject_second_checkpoint(proxy, request)
        result = east_process(*arguments, env=proxy.environment)
    assert "checkpoint.pt: access denied" in result.stderr
    assert Checkpoint.load(team / "runs/1").step == 2

    result = east("batch", team / "scans", "-o", team / "words", "--model", team / "runs/1/model-so-far")
    assert result.exit_code == 0, result.stderr
    rows = [(row["uri"], row["width"], row["error"]) for row in read_rows(team / "words")]
    assert sorted(rows) == sorted((f"{team}/scans/{name}.png", 300, None) for name in IMAGE_NAMES)


def reject_second_checkpoint(proxy, request):
    """Deny access to the checkpoint once the interim model, which follows the first checkpoint, has been written."""

    def writes_to(request, name):
        return request.method in ("PUT", "POST") and name in f"{request.path} {request.query} {request.body[:500]}"

    if writes_to(request, "/checkpoint.pt") and any(writes_to(earlier, "model-so-far/") for earlier in proxy.requests):
        return make_error_response(proxy.upstream.scheme, 403, "AccessDenied")
    return None
