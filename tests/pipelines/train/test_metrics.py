import pytest
import torch

from pipelines.train.metrics import MetricAccumulator, NonRetryableError


def test_accumulator_averages_steps_and_measures_data_wait():
    accumulator = MetricAccumulator()
    for loss in accumulator.measure_data_wait([1.0, 3.0]):
        accumulator.add_step({"loss": torch.tensor(loss)}, ["a.jpg"])
    metrics = accumulator.reduce_metrics(step=2)
    assert metrics["loss"] == 2
    assert 0 < metrics["data_wait_share"] < 1


@pytest.mark.parametrize(("metric", "expected_name"), [("loss", "loss"), ("gradient_norm", "gradient")])
def test_first_non_finite_step_is_reported_with_its_images(metric, expected_name):
    accumulator = MetricAccumulator()
    for value, image in ((1.0, "a.jpg"), (torch.inf, "b.jpg"), (torch.nan, "c.jpg")):
        accumulator.add_step({"loss": torch.tensor(1.0), metric: torch.tensor(value)}, [image])
    with pytest.raises(NonRetryableError, match=f"the {expected_name} of step 49 is not finite, on b.jpg;"):
        accumulator.reduce_metrics(step=50)
