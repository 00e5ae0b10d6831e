"""report.html: one page that needs no other file, no script and no network."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from casd.data.dataset import Dataset, Detections
from casd.evaluation import Evaluation
from casd.files import atomic_write
from casd.reporting.charts import loss_charts, precision_chart
from casd.reporting.gallery import Explain, galleries
from casd.reporting.verdicts import Verdict, doubts, verdict_headline


def write_report(
    path: Path,
    *,
    title: str,
    dataset: Dataset,
    detections: Sequence[Detections],
    evaluation: Evaluation,
    thresholds: Sequence[float],
    metrics_file: Path | None,
    explain: Explain,
    verdicts: Sequence[Verdict] = (),
) -> None:
    """`metrics_file` is Detectron2's metrics.json; without it the page has no loss curves."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        title=title,
        image_count=len(dataset.images),
        evaluation=evaluation,
        thresholds=thresholds,
        verdicts=verdicts,
        headline=verdict_headline(verdicts),
        doubts=doubts(dataset.classes, verdicts) if verdicts else {},
        losses=loss_charts(metrics_file) if metrics_file and metrics_file.exists() else {},
        galleries=galleries(dataset, detections, thresholds, explain),
        precision_chart=precision_chart,
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))  # a file's name need not be valid Unicode
