"""Run ONNX files on PyTorch tensors."""

import torch


def create_session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(str(path), options)


def run_session(session, images, **options):
    feed = {name: value.numpy() for name, value in dict(images=images, **options).items()}
    return [torch.from_numpy(output) for output in session.run(None, feed)]
