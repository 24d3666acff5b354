_base_ = "mmpretrain::_base_/datasets/imagenet_bs64_swin_224.py"

train_dataloader = dict(batch_size=128)
