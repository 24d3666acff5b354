# The backbone's parameter groups in Mask2Former: a tenth of the learning rate, and no weight decay
# on norms and position tables. The toolboxes list the path of every block of one Swin. These keys
# match any depth of Swin and CSWin, and nothing in the head. The longest matching key wins, so each
# must be longer than "backbone".
backbone_custom_keys = {
    key: dict(lr_mult=0.1, decay_mult=0.0)
    for key in (
        "backbone.norm",
        "patch_embed.norm",
        "downsample.norm",
        "norm1.weight",
        "norm1.bias",
        "norm2.weight",
        "norm2.bias",
        "relative_position_bias_table",
        "absolute_pos_embed",
    )
}
