import json
import re
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
from mmengine import Config
from mmengine.evaluator import Evaluator
from mmengine.logging import MMLogger
from mmengine.registry import HOOKS, DefaultScope
from PIL import Image

from mmwin.engine.evaluation_outputs import configure_evaluation_outputs


class FakeDataset(list):
    """A list of data samples with a dataset's `get_data_info`."""

    def get_data_info(self, index):
        return self[index].metainfo


@pytest.fixture
def run_evaluation(tmp_path):
    """Pass precomputed predictions through the metrics and the hooks of `mmwin test`."""

    def run_evaluation(scope, samples, metrics, classes=(), **output_paths):
        dataset = dict(type="FakeDataset", pipeline=[dict(type="LoadImageFromFile")])
        cfg = Config(
            dict(default_scope=scope, test_dataloader=dict(dataset=dataset), test_evaluator=metrics)
        )
        configure_evaluation_outputs(
            cfg, **{name: str(tmp_path / path) for name, path in output_paths.items()}
        )
        image_dataset = FakeDataset(samples)
        image_dataset.metainfo = dict(classes=classes)
        with DefaultScope.overwrite_default_scope(scope):
            evaluator = Evaluator(cfg.test_evaluator)
            hooks = [HOOKS.build(hook) for hook in cfg.default_hooks.values()]
        evaluator.dataset_meta = image_dataset.metainfo
        runner = SimpleNamespace(
            cfg=cfg,
            work_dir=tmp_path,
            logger=MMLogger.get_current_instance(),
            test_evaluator=evaluator,
            test_dataloader=SimpleNamespace(dataset=image_dataset),
        )
        for hook in hooks:
            hook.before_test_epoch(runner)
        for start in range(0, len(samples), 3):
            batch = samples[start : start + 3]
            evaluator.process(batch)
            for hook in hooks:
                hook.after_test_iter(runner, start, dict(inputs=[None] * 3), batch)
        scores = evaluator.evaluate(len(samples))
        for hook in hooks:
            hook.after_test_epoch(runner, scores)
        report_path = tmp_path / "report.json"
        return json.loads(report_path.read_text()) if report_path.exists() else None

    return run_evaluation


@pytest.fixture
def write_image(tmp_path):
    """Write a gray image, and return its path."""

    def write_image(name, height=20, width=30):
        path = tmp_path / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((height, width, 3), 90, np.uint8)).save(path)
        return str(path)

    return write_image


@pytest.fixture
def parse_page(tmp_path):
    """Parse report.html into its tags, its text and the prefixes of its links."""

    def parse_page():
        html = (tmp_path / "report.html").read_text(encoding="utf-8")
        page_data = SimpleNamespace(
            tags=[], text=[], links=re.findall(r'(?:src|href)="(.{5})', html)
        )
        parser = HTMLParser()
        parser.handle_starttag = lambda tag, attributes: page_data.tags.append(tag)
        parser.handle_data = page_data.text.append
        parser.feed(html)
        return page_data

    return parse_page
