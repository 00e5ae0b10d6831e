from casd.commands import demo
from tests.commands.calls import casd_command
from tests.engine.runs import run_config


def test_the_demo_draws_its_test_scenes_and_can_run_again(tmp_path, monkeypatch):
    out = tmp_path / "demo"
    monkeypatch.setattr(demo, "SCENE_COUNTS", {"train": 4, "test": 2})
    monkeypatch.setattr(demo, "read_config", lambda *_: run_config("scenes", out))
    for _ in range(2):
        assert casd_command("demo", "--out", out) == 0
    assert len(list(out.glob("pictures/*.jpg"))) == 2
    assert (out / "inference/test_scenes/report.html").exists()
