import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper

from ssd_deploy.export.builder import Builder
from ssd_deploy.export.objects.choice import likeliest
from ssd_deploy.export.tensor import Tensor


@pytest.fixture(scope="module")
def choose():
    g = Builder({})
    counted = likeliest(Tensor(g, "chances"))
    inputs = [helper.make_tensor_value_info("chances", TensorProto.FLOAT, ["n"])]
    outputs = [helper.make_tensor_value_info(counted.name, TensorProto.BOOL, ["n"])]
    session = ort.InferenceSession(g.model("choice", inputs, outputs).SerializeToString())
    return lambda chances: session.run(None, {"chances": np.array(chances, np.float32)})[0]


@pytest.mark.parametrize(
    ("chances", "count"),
    [
        pytest.param([], 0, id="no candidate"),
        pytest.param([0.45], 0, id="one unlikely"),
        pytest.param([0.55], 1, id="one likely"),
        pytest.param([0.95] * 500 + [0.05] * 900, 500, id="slight doubts do not add up"),
        pytest.param([0.99] * 14 + [0.7] * 7 + [0.02] * 5, 21, id="likely equals all count"),
        pytest.param([0.99] * 5 + [0.3] * 4, 5, id="unlikely equals all go"),
    ],
)
def test_the_count_ends_at_a_gap(choose, chances, count):
    assert choose(chances).sum() == count


def test_a_pile_of_faint_objects_is_not_lost(choose):
    assert 55 <= choose(np.linspace(0.3, 0.49, 200)).sum() <= 85


@pytest.mark.parametrize("seed", range(20))
def test_the_best_count_wherever_they_stand(choose, seed):
    random = np.random.default_rng(seed)
    chances = random.beta(0.5, 0.5, random.integers(1, 300))
    counted, order = choose(chances), random.permutation(len(chances))
    assert chances[counted].min(initial=1) >= chances[~counted].max(initial=0)
    assert np.array_equal(choose(chances[order]), counted[order])
