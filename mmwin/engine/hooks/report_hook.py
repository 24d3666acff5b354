"""Write the evaluation report of a test run."""

import heapq
from pathlib import Path
from typing import Any

from mmengine.dist import collect_results, is_main_process
from mmengine.runner import Runner

from mmwin.engine.hooks.base import PredictionHook
from mmwin.evaluation.report.builder import WORST_SAMPLE_COUNT, SampleResult
from mmwin.evaluation.report.writer import format_class_table, write_report
from mmwin.registry import HOOKS
from mmwin.tasks import get_task


@HOOKS.register_module()
class ReportHook(PredictionHook):
    """Logs the per-class metrics, and writes `report.html` and `report.json`."""

    priority = "LOWEST"  # Runs after the metrics are logged, so a failure here cannot lose them.
    report_path: Path | None = None

    def before_test_epoch(self, runner: Runner) -> None:
        super().before_test_epoch(runner)
        self.sample_results: list[SampleResult | None] = []
        self.worst_samples: list[tuple[float, int, SampleResult]] = []

    def process_sample(self, sample: Any, batch: Any, index: int) -> None:
        sample_result = self.report_builder.evaluate_sample(sample)
        self.sample_results.append(sample_result)
        if sample_result and sample_result.visualization_data is not None:
            heapq.heappush(
                self.worst_samples,
                (sample_result.error_score, -len(self.sample_results), sample_result),
            )
            if len(self.worst_samples) > WORST_SAMPLE_COUNT:
                heapq.heappop(self.worst_samples)[-1].visualization_data = None

    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        sample_results = collect_results(
            self.sample_results, len(runner.test_dataloader.dataset), "cpu"
        )
        if not is_main_process():
            return
        if not sample_results or None in sample_results:
            runner.logger.info(
                "There is no report: it requires ground truth and the task's default metric."
            )
            return
        report_data = self.report_builder.build_report(sample_results)
        if report_data.classes and self.report_builder.prints_class_table:
            runner.logger.info(
                "\n".join(["", format_class_table(report_data.classes), *report_data.notes])
            )
        report_data.notes += runner.cfg.get("score_notes") or ()
        run_info = dict(
            task=get_task(runner.cfg).name,
            # A URL's query string can contain an access key.
            checkpoint=str(runner.cfg.get("load_from")).partition("?")[0],
            images=len(sample_results),
            metrics={
                name: value for name, value in (metrics or {}).items() if not name.endswith("time")
            },
        )
        self.report_path = write_report(
            Path(runner.work_dir), run_info, report_data, self.report_builder
        )
        runner.logger.info(f"The report is in {self.report_path}")
