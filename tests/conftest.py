import os

import numpy as np
import pytest
from hypothesis import settings

from ssd_deploy import Counter, Exemplars
from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.files import DEFAULT_MODEL, EXAMPLE_BOXES, EXAMPLE_IMAGE
from ssd_deploy.images import load_image
from ssd_deploy.runtime.measure.timing import write_untrained_paper_model

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Tests, and the processes that they start, leave the user's cache alone."""
    os.environ["SSD_DEPLOY_CACHE"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture(scope="session")
def coins():
    pixels = load_image(EXAMPLE_IMAGE)
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def boxes():
    return np.array(EXAMPLE_BOXES, float)


@pytest.fixture(scope="session")
def exemplars(coins, boxes):
    return Exemplars.from_image(coins, boxes)


@pytest.fixture(scope="session")
def counter(cache):
    return Counter()


@pytest.fixture(scope="session")
def model_files(tmp_path_factory):
    paper = tmp_path_factory.mktemp("models") / "paper.safetensors"
    write_untrained_paper_model(paper)
    return {"compact": DEFAULT_MODEL, "paper": paper}


@pytest.fixture(scope="session", params=["compact", "paper"])
def model_file(request, model_files):
    return model_files[request.param]


@pytest.fixture(scope="session")
def checkpoint(model_file):
    return Checkpoint.load(model_file)
