"""The workloads of each benchmark suite."""

from tests.utils.workloads import Workload

FAMILIES, COCO_SIZE, CROP_SIZE = ("Swin", "CSWin"), (800, 1344), (512, 512)


SUITES = {
    "backbones": [
        *(Workload(name, (1, *COCO_SIZE), compile_baseline=True) for name in FAMILIES),
        *(
            Workload(name, shape)
            for shape in [(1, *CROP_SIZE), (32, 224, 224)]
            for name in FAMILIES
        ),
        *(
            Workload(name, (2, *size), train=True, with_cp=with_cp)
            for with_cp in (False, True)
            for size in (CROP_SIZE, COCO_SIZE)
            for name in FAMILIES
        ),
        *(Workload("Uformer", (1, *size), arch="base") for size in [(256, 256), (720, 1280)]),
    ],
    "models": [
        Workload(name, (2 if train else 1, *size), train=train, compile_baseline=True)
        for name, size in (("Mask R-CNN", COCO_SIZE), ("UperNet", CROP_SIZE))
        for train in (True, False)
    ],
    "untuned": [
        Workload("Swin", (1, 384, 384), arch="base", window=12),
        *(
            Workload(name, (1, 320, 448), arch=arch)
            for name in FAMILIES
            for arch in ("base", "large")
        ),
        *(
            Workload(name, shape)
            for shape in [(1, 64, 64), (1, 97, 1301), (7, 160, 192)]
            for name in FAMILIES
        ),
        *(Workload(name, (1, 416, 608), threads=1) for name in FAMILIES),
        *(Workload(name, (1, 480, 640), new_sizes=True) for name in FAMILIES),
        *(
            Workload(name, shape, train=True)
            for shape in [(1, 64, 64), (7, 160, 192)]
            for name in FAMILIES
        ),
        Workload("Uformer", (1, 64, 64)),
        Workload("Uformer", (3, 128, 128), train=True),
    ],
    "gpu": [
        Workload(name, (2, *size), train=True, compile_baseline=size == COCO_SIZE)
        for size in (CROP_SIZE, COCO_SIZE)
        for name in FAMILIES
    ]
    + [Workload(name, (2, *COCO_SIZE), train=True, new_sizes=True) for name in FAMILIES]
    + [
        Workload("Mask R-CNN", (2, *COCO_SIZE), train=True),
        Workload("UperNet", (2, *CROP_SIZE), train=True),
    ],
}
