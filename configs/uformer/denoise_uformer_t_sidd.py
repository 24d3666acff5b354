_base_ = "./denoise_uformer_b_sidd.py"

# The published size and the released weights have no modulator.
model = dict(backbone=dict(arch="tiny", modulator=False))
