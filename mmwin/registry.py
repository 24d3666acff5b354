"""mmwin's nodes in MMEngine's registries, where a config's `type="mmwin.X"` is looked up."""

from mmwin.errors import require_packages

require_packages()


from mmengine import registry as root  # noqa: E402


def _create_child_registry(parent: root.Registry, *packages: str) -> root.Registry:
    """Return a child of `parent` that imports `packages` on its first lookup."""
    locations = [f"mmwin.{package}" for package in packages]
    return root.Registry(parent.name, parent=parent, scope="mmwin", locations=locations)


MODELS = _create_child_registry(
    root.MODELS,
    "models",
    "models.detectors.rcnn_tta",
    "models.restorers.restorer",
    "models.losses.charbonnier",
)
TASK_UTILS = _create_child_registry(root.TASK_UTILS, "models")

DATASETS = _create_child_registry(root.DATASETS, "data.datasets")
TRANSFORMS = _create_child_registry(root.TRANSFORMS, "data.transforms")
METRICS = _create_child_registry(root.METRICS, "evaluation.metrics")
VISUALIZERS = _create_child_registry(root.VISUALIZERS, "engine")

RUNNERS = _create_child_registry(root.RUNNERS, "engine")
LOOPS = _create_child_registry(root.LOOPS, "engine")
HOOKS = _create_child_registry(root.HOOKS, "engine.hooks")
DATA_SAMPLERS = _create_child_registry(root.DATA_SAMPLERS, "engine")
OPTIMIZERS = _create_child_registry(root.OPTIMIZERS, "engine")
OPTIM_WRAPPERS = _create_child_registry(root.OPTIM_WRAPPERS, "engine")
OPTIM_WRAPPER_CONSTRUCTORS = _create_child_registry(root.OPTIM_WRAPPER_CONSTRUCTORS, "engine")
PARAM_SCHEDULERS = _create_child_registry(root.PARAM_SCHEDULERS, "engine")

# The Runner looks in these too when mmwin is the default scope, and warns if they are missing.
EVALUATOR = _create_child_registry(root.EVALUATOR, "engine")
FUNCTIONS = _create_child_registry(root.FUNCTIONS, "engine")
LOG_PROCESSORS = _create_child_registry(root.LOG_PROCESSORS, "engine")
MODEL_WRAPPERS = _create_child_registry(root.MODEL_WRAPPERS, "engine")
VISBACKENDS = _create_child_registry(root.VISBACKENDS, "engine")
WEIGHT_INITIALIZERS = _create_child_registry(root.WEIGHT_INITIALIZERS, "engine")


#: For each optimized class: the library of its upstream base class, and its `mmwin.models` module.
HEADS = {
    "FPN": ("mmdet", "necks.fpn"),
    "RPNHead": ("mmdet", "dense_heads.rpn_head"),
    "StandardRoIHead": ("mmdet", "roi_heads.roi_heads"),
    "CascadeRoIHead": ("mmdet", "roi_heads.roi_heads"),
    "SingleRoIExtractor": ("mmdet", "roi_heads.rcnn_heads"),
    "ConvFCBBoxHead": ("mmdet", "roi_heads.rcnn_heads"),
    "Shared2FCBBoxHead": ("mmdet", "roi_heads.rcnn_heads"),
    "FCNMaskHead": ("mmdet", "roi_heads.rcnn_heads"),
    "UPerHead": ("mmseg", "decode_heads.heads"),
    "FCNHead": ("mmseg", "decode_heads.heads"),
    "FPNHead": ("mmseg", "decode_heads.heads"),
    "SegFPN": ("mmseg", "necks.seg_fpn"),
}
