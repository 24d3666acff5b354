"""Export a model to ONNX for any image size, and verify it against PyTorch in ONNX Runtime."""

import shlex
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a path, a URL or hf://owner/name")
    parser.add_argument("target", help="the file to write, NAME.onnx")
    parser.add_argument(
        "--config", help="a path or a shipped name (default: the config inside the checkpoint)"
    )
    parser.add_argument("--backbone", action="store_true", help="export only the feature maps")
    parser.add_argument(
        "--size",
        nargs=2,
        type=int,
        default=(224, 224),
        metavar=("HEIGHT", "WIDTH"),
        help="the first input size to verify (default: 224 224)",
    )
    parser.add_argument("--fixed", action="store_true", help="accept only one image of --size")
    parser.add_argument(
        "--int8",
        nargs="+",
        metavar="IMAGES",
        help="quantize to int8, if that is faster and agrees with float32 on these images",
    )


def run_command(args: Namespace) -> None:
    from mmwin.export import export_onnx
    from mmwin.predict import load_model

    model = load_model(args.checkpoint, args.config)
    result = export_onnx(
        model, args.target, size=args.size, fixed=args.fixed, backbone=args.backbone, int8=args.int8
    )
    metadata = result.metadata
    input_description = "any batch and size" if result.supports_batches else "one image of any size"
    print(f"Wrote {args.target}, for {'one size' if args.fixed else input_description}")
    channel_order = f"{metadata['order']}, " if "order" in metadata else ""
    normalization = (
        f"(pixel - {metadata['mean']}) / {metadata['std']}" if "mean" in metadata else "normalized"
    )
    print(f"  input    images: float32, NCHW, {channel_order}{normalization}")
    print(f"  outputs  {', '.join(result.outputs)}")
    for shape, error in result.errors.items():
        print(f"  checked  {'×'.join(map(str, shape))}: within {error:.1e} of PyTorch")
    for (height, width), error in result.image_errors.items():
        print(f"  checked  a {width}×{height} image file: within {error:.1e} of the checkpoint")
    if args.fixed and not (args.backbone or result.image_errors):
        print("  No image file was checked: the test pipeline resized none of them to --size.")
    if quantization := result.int8:
        print(
            "  int8     {:.0f} MB become {:.0f} MB, and {:.3f} s an image become {:.3f} s".format(
                *quantization.megabytes, *quantization.seconds
            )
        )
        if image_count := quantization.image_count:
            print(
                f"{'':11}{quantization.agreement:.1%} of the predictions "
                f"on {image_count} images agree"
            )
        if not image_count:
            print(
                "The file stays in float32: no --int8 image has a prediction at the model's "
                "threshold to compare. Give images that show the model's classes."
            )
        elif not quantization.is_accepted:
            print("The file stays in float32, as int8 is no faster here or agrees too little.")
    if metadata["steps"] is None:
        print(
            "The file cannot describe a transform of the test pipeline. Preprocess images yourself."
        )
    elif not (args.backbone or args.fixed):
        print(f"Next: {shlex.join(['mmwin', 'predict', args.target])} IMAGES")
