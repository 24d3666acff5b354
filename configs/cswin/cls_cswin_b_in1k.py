_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(arch="base", drop_path_rate=0.5), head=dict(in_channels=768))

# Half the batch, at half the rate.
train_dataloader = dict(batch_size=128)
auto_scale_lr = dict(base_batch_size=1024)
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=0.1))
param_scheduler = _base_.param_scheduler
param_scheduler[0].start_factor = 1e-6 / 1e-3
custom_hooks = [dict(_base_.custom_hooks[0], momentum=1 - 0.99992)]
