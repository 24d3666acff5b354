# For testing weights trained on GoPro.
_base_ = "./deblur_uformer_b_realblur_j.py"

test_dataloader = dict(dataset=dict(subset="R"))
