# An experiment that neither paper ran: four groups of heads, each with its own region. The first
# stage has only two heads, so it keeps its two stripes.
_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(regions=("vertical", "horizontal", "window", "global")))
