# For testing weights trained on SIDD. DND's server does the scoring.
_base_ = "./denoise_uformer_b_sidd.py"

test_dataloader = dict(dataset=dict(type="mmwin.DNDDataset", data_root="data/dnd"))
test_evaluator = [dict(type="mmwin.DNDSubmission", out_dir="work_dirs/dnd_submission")]
