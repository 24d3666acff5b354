# For testing weights trained on GoPro.
_base_ = "./deblur_uformer_b_gopro.py"

test_dataloader = dict(
    dataset=dict(type="mmwin.RealBlurDataset", data_root="data/realblur", subset="J")
)
test_evaluator = [dict(type="mmwin.AlignedPSNRSSIM")]
