import shutil

import pytest

from casd.data.scenes import generate_scenes
from tests.commands.calls import casd_command
from tests.engine.runs import run_config


@pytest.fixture(scope="session")
def few(tmp_path_factory):
    """The annotation file of three scenes, of which the run trained on the first two."""
    return generate_scenes(tmp_path_factory.mktemp("few"), 3, seed=0)


@pytest.fixture(scope="session")
def train_arguments(tmp_path_factory, few):
    """The arguments of `casd train`, but for --out."""
    home = tmp_path_factory.mktemp("training")
    scenes = generate_scenes(home / "scenes", 2, seed=0)
    settings = {"SOLVER__MAX_ITER": 2, "SOLVER__IMS_PER_BATCH": 2, "SOLVER__CHECKPOINT_PERIOD": 1}
    (home / "tiny.yaml").write_text(run_config(scenes, home, **settings).dump())
    return "train", scenes, "--config", home / "tiny.yaml"


@pytest.fixture(scope="session")
def trained(train_arguments, tmp_path_factory):
    """A run folder that no test changes."""
    home = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASD_CACHE", str(home / "cache"))
        assert casd_command(*train_arguments, "--out", home / "run") == 0
    return home / "run"


@pytest.fixture
def own_run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")
