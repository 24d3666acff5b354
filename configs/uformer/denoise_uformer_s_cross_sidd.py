_base_ = "./denoise_uformer_s_sidd.py"

# The paper's width is unconfirmed. At 44 the model costs as much as with the concat skip.
model = dict(backbone=dict(skip="cross", embed_dims=44))
