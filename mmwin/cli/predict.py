"""Run a checkpoint or an ONNX file on images and videos.

mmwin predict detector.pth photo.jpg photos clip.mp4
"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from importlib.util import find_spec

from mmwin.errors import MissingPackageError, MmwinError, get_install_command, require_packages


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a trained model: a path, a URL, hf://owner/name, or an ONNX file")
    add("images", nargs="+", help="images, videos, or directories to search for them")
    add("--config", help="a path or a shipped name (default: the config inside the checkpoint)")
    add(
        "--out-dir", help="a new or empty directory (default: predictions, then predictions-2, ...)"
    )
    add(
        "--score-thr",
        type=float,
        help="the minimum detection score (default: the best threshold in validation, or 0.3)",
    )
    add(
        "--tile",
        action=BooleanOptionalAction,
        help="predict large images in overlapping tiles of the size that the model was trained on",
    )
    add("--tile-size", type=int, metavar="N", help="predict in tiles of N x N pixels")
    add("--no-pictures", action="store_true", help="do not draw the predictions")
    add("--device", help="such as cpu or cuda:1 (default: the first CUDA device, else the CPU)")


def run_command(args: Namespace) -> None:
    if not args.checkpoint.lower().endswith(".onnx"):
        require_packages()
    elif not find_spec("cv2"):  # OpenCV installs NumPy. An install without extras has neither.
        raise MissingPackageError(
            f"An ONNX file needs more packages: {get_install_command('onnx')}"
        )
    from mmwin.predict import Predictor

    if args.tile is False and args.tile_size is not None:
        raise MmwinError("--no-tile and --tile-size are mutually exclusive. Give one of them.")
    tile = args.tile if args.tile_size is None else args.tile_size
    predictor = Predictor(
        args.checkpoint, args.config, device=args.device, score_thr=args.score_thr, tile=tile
    )
    summary = predictor.run(args.images, args.out_dir, pictures=not args.no_pictures)
    file_count = len(summary.predicted) + len(summary.skipped)
    score_thr = predictor.score_thr
    threshold_note = "" if score_thr is None else f", keeping scores from {score_thr:.3g}"
    print(
        f"Predicted {len(summary.predicted)} of {file_count} files "
        f"into {summary.out_dir}{threshold_note}"
    )
    if summary.skipped:
        raise MmwinError(
            f"Skipped {len(summary.skipped)} of {file_count} files. See the messages above."
        )
