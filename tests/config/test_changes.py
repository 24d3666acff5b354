import pytest
from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority, apply_plan, format_value
from mmwin.config.explicit_keys import ExplicitKeys, Source
from mmwin.errors import MmwinError


def create_plan(source):
    cfg = Config(dict(loader=dict(size=1, workers=2)))
    plan = ConfigPlan(cfg, ExplicitKeys({("loader", "size"): source}))
    plan.draft.loader.update(size=8, workers=0)
    return plan


@pytest.mark.parametrize(
    ("priority", "source", "expected_size"),
    [
        (Priority.DEFAULT, Source.FILE, 1),
        (Priority.DERIVED, Source.PYTHON, 8),
        (Priority.DERIVED, Source.OPTION, 1),
        (Priority.OPTION, Source.FILE, 8),
        (Priority.STRUCTURAL, Source.OPTION, 8),
    ],
)
def test_plan_decides_explicit_keys_by_priority(priority, source, expected_size, capsys):
    plan = create_plan(source)
    assert plan.record("the reason", priority) == (expected_size == 8)
    assert plan.cfg.loader == dict(size=1, workers=2)
    assert apply_plan(plan).loader == plan.draft.loader == dict(size=expected_size, workers=0)
    output = capsys.readouterr().out
    assert "loader.workers: 2 -> 0 (the reason)" in output
    assert ("loader.size: your 1 -> 8" if expected_size == 8 else "kept your 1, not 8") in output


@pytest.mark.parametrize(
    ("priority", "source"), [(Priority.DATA, Source.FILE), (Priority.OPTION, Source.OPTION)]
)
def test_plan_names_a_contradicted_key(priority, source):
    with pytest.raises(MmwinError, match=r"loader.size is 1 in .*must be 8 \(the reason\)"):
        create_plan(source).record("the reason", priority)


def test_plan_rejects_an_atomic_group_as_a_whole():
    plan = create_plan(Source.FILE)
    plan.record("the reason", is_atomic=True)
    assert apply_plan(plan).loader == plan.draft.loader == dict(size=1, workers=2)


def test_apply_plan_changes_one_of_two_keys_that_share_a_value():
    cfg = Config(dict(val=dict(dataset=dict(name="a"))))
    cfg.test = cfg.val
    plan = ConfigPlan(cfg, ExplicitKeys())
    plan.draft.test.dataset.name = "b"
    plan.record("the reason")
    assert (apply_plan(plan).val.dataset.name, cfg.test.dataset.name) == ("a", "b")


def test_format_value_omits_the_query_of_a_url():
    assert format_value("https://example.com/a.pth?key=1") == "'https://example.com/a.pth'"
