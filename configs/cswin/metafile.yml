# Every result is the authors' own: that of their repository where it lists the model, else the
# paper's. After editing, run `python -m mmwin.zoo` to rewrite the table in README.md.
Collections:
  - Name: CSWin Transformer
    Paper:
      Title: "CSWin Transformer: A General Vision Transformer Backbone with Cross-Shaped Windows"
      URL: https://arxiv.org/abs/2107.00652
    Code: {URL: "https://github.com/microsoft/CSWin-Transformer"}
    README: configs/cswin/README.md
    Metadata:
      ImageNet-22K Weights:
        - https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/cswin_large_22k_224.pth

Models:
  - Name: mask_rcnn_cswin_t_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/mask_rcnn_cswin_t_coco.py
    Metadata: {Parameters: 42M, FLOPs: 279G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.7}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 42.2}}

  - Name: mask_rcnn_cswin_s_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/mask_rcnn_cswin_s_coco.py
    Metadata: {Parameters: 54M, FLOPs: 342G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 47.9}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 43.2}}

  - Name: mask_rcnn_cswin_b_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/mask_rcnn_cswin_b_coco.py
    Metadata: {Parameters: 97M, FLOPs: 526G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.7}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 43.9}}

  - Name: mask_rcnn_cswin_t_3x_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/mask_rcnn_cswin_t_3x_coco.py
    Metadata: {Parameters: 42M, FLOPs: 279G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.0}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 43.6}}

  - Name: mask_rcnn_cswin_s_3x_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/mask_rcnn_cswin_s_3x_coco.py
    Metadata: {Parameters: 54M, FLOPs: 342G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.0}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 44.5}}

  - Name: mask_rcnn_cswin_b_3x_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/mask_rcnn_cswin_b_3x_coco.py
    Metadata: {Parameters: 97M, FLOPs: 526G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.8}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 44.9}}

  - Name: cascade_mask_rcnn_cswin_t_3x_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/cascade_mask_rcnn_cswin_t_3x_coco.py
    Metadata: {Parameters: 80M, FLOPs: 757G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 52.5}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 45.3}}

  - Name: cascade_mask_rcnn_cswin_s_3x_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/cascade_mask_rcnn_cswin_s_3x_coco.py
    Metadata: {Parameters: 92M, FLOPs: 820G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 53.7}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 46.4}}

  - Name: cascade_mask_rcnn_cswin_b_3x_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/cascade_mask_rcnn_cswin_b_3x_coco.py
    Metadata: {Parameters: 135M, FLOPs: 1004G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 53.9}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 46.4}}

  - Name: faster_rcnn_cswin_t_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/faster_rcnn_cswin_t_coco.py
    Metadata: {Input Size: [800, 1280]}
    Notes: Not in the paper.

  - Name: dino_cswin_t_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/dino_cswin_t_coco.py
    Metadata: {Input Size: [800, 1280]}
    Notes: In neither paper. The head and the recipe are mmdet's.

  - Name: mask2former_cswin_t_coco
    In Collection: CSWin Transformer
    Config: configs/cswin/mask2former_cswin_t_coco.py
    Metadata: {Input Size: [800, 1280]}
    Notes: In neither paper. The head and the recipe are mmdet's.

  - Name: upernet_cswin_t_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/upernet_cswin_t_ade20k.py
    Metadata: {Parameters: 59.9M, FLOPs: 959G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 49.3, mIoU(ms+flip): 50.7}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.2.0/upernet_cswin_tiny.pth
    Deviations:
      Parameters:
        Counted: 52.1M
        Cause: >-
          The paper's figure equals that of Swin-T. The architecture has 52.1M parameters.

  - Name: upernet_cswin_s_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/upernet_cswin_s_ade20k.py
    Metadata: {Parameters: 64.6M, FLOPs: 1027G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 50.4, mIoU(ms+flip): 51.5}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.2.0/upernet_cswin_small.pth
    Deviations:
      Parameters:
        Counted: 64.4M
        Cause: >-
          Not explained. The backbone has exactly as many parameters as the authors' code builds.

  - Name: upernet_cswin_b_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/upernet_cswin_b_ade20k.py
    Metadata: {Parameters: 109.2M, FLOPs: 1222G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 51.1, mIoU(ms+flip): 52.2}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.2.0/upernet_cswin_base.pth
    Deviations:
      Parameters:
        Counted: 109.0M
        Cause: >-
          Not explained. The backbone has exactly as many parameters as the authors' code builds.

  - Name: upernet_cswin_b_22k_640_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/upernet_cswin_b_22k_640_ade20k.py
    Metadata: {Parameters: 109.2M, FLOPs: 1941G, Input Size: [640, 2560]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 51.8, mIoU(ms+flip): 52.6}}
    Notes: Its ImageNet-22K weights were not released.
    Deviations:
      Parameters:
        Counted: 109.0M
        Cause: >-
          Not explained. The backbone has exactly as many parameters as the authors' code builds.

  - Name: upernet_cswin_l_22k_640_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/upernet_cswin_l_22k_640_ade20k.py
    Metadata: {Parameters: 207.7M, FLOPs: 2745G, Input Size: [640, 2560]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 53.4, mIoU(ms+flip): 55.7}}
    Notes: The paper has 54.0 at a single scale.
    Deviations:
      FLOPs:
        Counted: 2611G
        Cause: The stripe widths are unconfirmed. With 1, 2, 12, 12 the count is within 1%.

  - Name: sem_fpn_cswin_t_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/sem_fpn_cswin_t_ade20k.py
    Metadata: {Parameters: 26.1M, FLOPs: 202G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 48.2}}

  - Name: sem_fpn_cswin_s_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/sem_fpn_cswin_s_ade20k.py
    Metadata: {Parameters: 38.5M, FLOPs: 271G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 49.2}}
    Deviations:
      Parameters:
        Counted: 38.4M
        Cause: >-
          Not explained. The backbone has exactly as many parameters as the authors' code builds.

  - Name: sem_fpn_cswin_b_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/sem_fpn_cswin_b_ade20k.py
    Metadata: {Parameters: 81.2M, FLOPs: 464G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 49.9}}
    Deviations:
      Parameters:
        Counted: 81.0M
        Cause: >-
          Not explained. The backbone has exactly as many parameters as the authors' code builds.

  - Name: mask2former_cswin_t_ade20k
    In Collection: CSWin Transformer
    Config: configs/cswin/mask2former_cswin_t_ade20k.py
    Metadata: {Input Size: [512, 2048]}
    Notes: In neither paper. The head and the recipe are mmseg's.

  - Name: cls_cswin_t_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_in1k.py
    Metadata: {Parameters: 23M, FLOPs: 4.3G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 82.8}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/cswin_tiny_224.pth
    Notes: The paper has 82.7.
    Deviations:
      Parameters:
        Counted: 22.3M
        Cause: The authors' code gives our count too.

  - Name: cls_cswin_s_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_s_in1k.py
    Metadata: {Parameters: 35M, FLOPs: 6.9G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 83.6}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/cswin_small_224.pth

  - Name: cls_cswin_b_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_b_in1k.py
    Metadata: {Parameters: 78M, FLOPs: 15.0G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 84.2}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/cswin_base_224.pth
    Deviations:
      Parameters:
        Counted: 77.4M
        Cause: The authors' code gives our count too.

  - Name: cls_cswin_b_384_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_b_384_in1k.py
    Metadata: {Parameters: 78M, FLOPs: 47.0G, Input Size: [384, 384]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 85.5}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/cswin_base_384.pth
    Notes: The paper has 85.4.
    Deviations:
      Parameters:
        Counted: 77.4M
        Cause: The authors' code gives our count too.

  - Name: cls_cswin_b_22k_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_b_22k_in1k.py
    Metadata: {Parameters: 78M, FLOPs: 15.0G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 85.9}}
    Notes: Its ImageNet-22K weights were not released.
    Deviations:
      Parameters:
        Counted: 77.4M
        Cause: The authors' code gives our count too.

  - Name: cls_cswin_b_22k_384_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_b_22k_384_in1k.py
    Metadata: {Parameters: 78M, FLOPs: 47.0G, Input Size: [384, 384]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 87.0}}
    Notes: Its ImageNet-22K weights were not released.
    Deviations:
      Parameters:
        Counted: 77.4M
        Cause: The authors' code gives our count too.

  - Name: cls_cswin_l_22k_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_l_22k_in1k.py
    Metadata: {Parameters: 173M, FLOPs: 31.5G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 86.5}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/cswin_large_224.pth
    Deviations:
      FLOPs:
        Counted: 33.1G
        Cause: The authors' code gives our count too.

  - Name: cls_cswin_l_22k_384_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_l_22k_384_in1k.py
    Metadata: {Parameters: 173M, FLOPs: 96.8G, Input Size: [384, 384]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 87.5}}
    Weights: https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/cswin_large_384.pth
    Deviations:
      FLOPs:
        Counted: 101.9G
        Cause: The authors' code gives our count too.

  - Name: cls_cswin_t_stripe1_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_stripe1_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 81.9}}
    Notes: >-
      With this backbone, the paper's Mask R-CNN 1x has box AP 45.2 and mask AP 40.8, and its
      Semantic FPN has mIoU 47.5.

  - Name: cls_cswin_t_stripe2_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_stripe2_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 82.2}}
    Notes: >-
      With this backbone, the paper's Mask R-CNN 1x has box AP 45.6 and mask AP 41.4, and its
      Semantic FPN has mIoU 47.6.

  - Name: cls_cswin_t_sequential_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_sequential_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 82.4}}
    Notes: >-
      With this backbone, the paper's Mask R-CNN 1x has box AP 45.1 and mask AP 41.1, and its
      Semantic FPN has mIoU 46.2.

  - Name: cls_cswin_t_no_pos_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_no_pos_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 82.5}}
    Notes: >-
      With this backbone, the paper's Mask R-CNN 1x has box AP 44.8 and mask AP 41.1, and its
      Semantic FPN has mIoU 47.0.

  - Name: cls_cswin_t_abs_pos_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_abs_pos_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 82.6}}
    Notes: >-
      With this backbone, the paper's Mask R-CNN 1x has box AP 45.1 and mask AP 41.1, and its
      Semantic FPN has mIoU 45.7.

  - Name: cls_cswin_t_cond_pos_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_cond_pos_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 82.2}}
    Notes: >-
      With this backbone, the paper's Mask R-CNN 1x has box AP 45.8 and mask AP 41.6, and its
      Semantic FPN has mIoU 46.1.

  - Name: cls_cswin_t_cond_pos_per_block_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_cond_pos_per_block_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 82.4}}
    Notes: >-
      With this backbone, the paper's Mask R-CNN 1x has box AP 45.4 and mask AP 41.3, and its
      Semantic FPN has mIoU 46.6.

  - Name: cls_cswin_t_rel_pos_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_rel_pos_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 82.7}}
    Notes: >-
      With this backbone, the paper's Mask R-CNN 1x has box AP 45.5 and mask AP 41.3, and its
      Semantic FPN has mIoU 46.6.

  - Name: cls_cswin_t_four_regions_in1k
    In Collection: CSWin Transformer
    Config: configs/cswin/cls_cswin_t_four_regions_in1k.py
    Metadata: {Input Size: [224, 224]}
    Notes: Not in the paper.
