"""Convert a checkpoint's weights to safetensors, or to the format of OpenMMLab's Swin."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a checkpoint in any supported format: path, URL or hf://")
    parser.add_argument(
        "target", help="NAME.safetensors for publishing, or NAME.pth for OpenMMLab's Swin"
    )
    parser.add_argument(
        "--keep-config",
        action="store_true",
        help="keep the training config, with its local paths, so that predict and export need none",
    )


def run_command(args: Namespace) -> None:
    from mmwin.checkpoints import convert_checkpoint

    tensor_count = convert_checkpoint(args.source, args.target, keep_config=args.keep_config)
    print(f"Wrote {tensor_count} tensors to {args.target}")
