# For testing weights trained on GoPro.
_base_ = "./deblur_uformer_b_gopro.py"

test_dataloader = dict(dataset=dict(type="mmwin.HIDEDataset", data_root="data/hide"))
