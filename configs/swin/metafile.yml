# Every result is the authors' own: that of their repository where it lists the model, else the
# paper's. After editing, run `python -m mmwin.zoo` to rewrite the table in README.md.
Collections:
  - Name: Swin Transformer
    Paper:
      Title: "Swin Transformer: Hierarchical Vision Transformer using Shifted Windows"
      URL: https://arxiv.org/abs/2103.14030
    Code: {URL: "https://github.com/microsoft/Swin-Transformer"}
    README: configs/swin/README.md
    Metadata:
      ImageNet-22K Weights:
        - https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window7_224_22k.pth
        - https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window12_384_22k.pth
        - https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_large_patch4_window7_224_22k.pth
        - https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_large_patch4_window12_384_22k.pth

Models:
  - Name: mask_rcnn_swin_t_coco
    In Collection: Swin Transformer
    Config: configs/swin/mask_rcnn_swin_t_coco.py
    Metadata: {Parameters: 48M, FLOPs: 267G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 43.7}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 39.8}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.3/mask_rcnn_swin_tiny_patch4_window7_1x.pth

  - Name: mask_rcnn_swin_s_coco
    In Collection: Swin Transformer
    Config: configs/swin/mask_rcnn_swin_s_coco.py
    Metadata: {Parameters: 69M, FLOPs: 359G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 44.8}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 40.9}}
    Notes: >-
      From Table 4 of the CSWin paper, whose 1x is single-scale. This config is multi-scale, like
      the Swin authors' own 1x.

  - Name: mask_rcnn_swin_b_coco
    In Collection: Swin Transformer
    Config: configs/swin/mask_rcnn_swin_b_coco.py
    Metadata: {Parameters: 107M, FLOPs: 496G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.9}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 42.3}}
    Notes: >-
      From Table 4 of the CSWin paper, whose 1x is single-scale. This config is multi-scale, like
      the Swin authors' own 1x.

  - Name: mask_rcnn_swin_t_3x_coco
    In Collection: Swin Transformer
    Config: configs/swin/mask_rcnn_swin_t_3x_coco.py
    Metadata: {Parameters: 48M, FLOPs: 267G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.0}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 41.6}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/mask_rcnn_swin_tiny_patch4_window7.pth

  - Name: mask_rcnn_swin_s_3x_coco
    In Collection: Swin Transformer
    Config: configs/swin/mask_rcnn_swin_s_3x_coco.py
    Metadata: {Parameters: 69M, FLOPs: 359G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.5}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 43.3}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/mask_rcnn_swin_small_patch4_window7.pth

  - Name: mask_rcnn_swin_b_3x_coco
    In Collection: Swin Transformer
    Config: configs/swin/mask_rcnn_swin_b_3x_coco.py
    Metadata: {Parameters: 107M, FLOPs: 496G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.5}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 43.4}}
    Notes: From Table 4 of the CSWin paper.

  - Name: cascade_mask_rcnn_swin_t_3x_coco
    In Collection: Swin Transformer
    Config: configs/swin/cascade_mask_rcnn_swin_t_3x_coco.py
    Metadata: {Parameters: 86M, FLOPs: 745G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.4}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 43.7}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_tiny_patch4_window7.pth
    Notes: The paper has 50.5 and 43.7.

  - Name: cascade_mask_rcnn_swin_s_3x_coco
    In Collection: Swin Transformer
    Config: configs/swin/cascade_mask_rcnn_swin_s_3x_coco.py
    Metadata: {Parameters: 107M, FLOPs: 838G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 51.9}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 45.0}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_small_patch4_window7.pth
    Notes: The paper has 51.8 and 44.7.

  - Name: cascade_mask_rcnn_swin_b_3x_coco
    In Collection: Swin Transformer
    Config: configs/swin/cascade_mask_rcnn_swin_b_3x_coco.py
    Metadata: {Parameters: 145M, FLOPs: 982G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 51.9}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 45.0}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_base_patch4_window7.pth

  - Name: atss_swin_t_3x_coco
    In Collection: Swin Transformer
    Config: configs/swin/atss_swin_t_3x_coco.py
    Metadata: {Parameters: 36M, FLOPs: 215G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 47.2}}

  - Name: sparse_rcnn_swin_t_3x_coco
    In Collection: Swin Transformer
    Config: configs/swin/sparse_rcnn_swin_t_3x_coco.py
    Metadata: {Parameters: 110M, FLOPs: 172G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 47.9}}

  - Name: htc_swin_b_22k_6x_coco
    In Collection: Swin Transformer
    Config: configs/swin/htc_swin_b_22k_6x_coco.py
    Metadata: {Input Size: [800, 1280]}
    Notes: Not in the paper. It is the `global` config without the extra attention block.

  - Name: htc_swin_l_22k_6x_coco
    In Collection: Swin Transformer
    Config: configs/swin/htc_swin_l_22k_6x_coco.py
    Metadata: {Input Size: [800, 1280]}
    Notes: Not in the paper. It is the `global` config without the extra attention block.

  - Name: htc_swin_b_22k_global_6x_coco
    In Collection: Swin Transformer
    Config: configs/swin/htc_swin_b_22k_global_6x_coco.py
    Metadata: {Parameters: 160M, FLOPs: 1043G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 56.4}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 49.1}}
    Notes: >-
      The figures are those of HTC++. This config lacks its InstaBoost, and the details of its
      global attention block are unconfirmed.
    Deviations:
      Parameters:
        Counted: 160.5M
        Cause: Not explained. The two agree if the paper rounded down.

  - Name: htc_swin_l_22k_global_6x_coco
    In Collection: Swin Transformer
    Config: configs/swin/htc_swin_l_22k_global_6x_coco.py
    Metadata: {Parameters: 284M, FLOPs: 1470G, Input Size: [800, 1280]}
    Results:
      - {Task: Object Detection, Dataset: COCO, Metrics: {box AP: 57.1}}
      - {Task: Instance Segmentation, Dataset: COCO, Metrics: {mask AP: 49.5}}
    Notes: >-
      The figures are those of HTC++. This config lacks its InstaBoost, and the details of its
      global attention block are unconfirmed.
    Deviations:
      Parameters:
        Counted: 284.7M
        Cause: Not explained. The two agree if the paper rounded down.

  - Name: faster_rcnn_swin_t_coco
    In Collection: Swin Transformer
    Config: configs/swin/faster_rcnn_swin_t_coco.py
    Metadata: {Input Size: [800, 1280]}
    Notes: Not in the paper.

  - Name: dino_swin_t_coco
    In Collection: Swin Transformer
    Config: configs/swin/dino_swin_t_coco.py
    Metadata: {Input Size: [800, 1280]}
    Notes: In neither paper. The head and the recipe are mmdet's.

  - Name: mask2former_swin_t_coco
    In Collection: Swin Transformer
    Config: configs/swin/mask2former_swin_t_coco.py
    Metadata: {Input Size: [800, 1280]}
    Notes: In neither paper. The head and the recipe are mmdet's.

  - Name: upernet_swin_t_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/upernet_swin_t_ade20k.py
    Metadata: {Parameters: 60M, FLOPs: 945G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 44.51, mIoU(ms+flip): 45.81}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.1/upernet_swin_tiny_patch4_window7_512x512.pth
    Notes: The paper has 46.1 with multi-scale testing.

  - Name: upernet_swin_s_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/upernet_swin_s_ade20k.py
    Metadata: {Parameters: 81M, FLOPs: 1038G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 47.64, mIoU(ms+flip): 49.47}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.1/upernet_swin_small_patch4_window7_512x512.pth
    Notes: The paper has 49.3 with multi-scale testing.

  - Name: upernet_swin_b_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/upernet_swin_b_ade20k.py
    Metadata: {Parameters: 121M, FLOPs: 1188G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 48.13, mIoU(ms+flip): 49.72}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.1/upernet_swin_base_patch4_window7_512x512.pth

  - Name: upernet_swin_b_22k_640_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/upernet_swin_b_22k_640_ade20k.py
    Metadata: {Parameters: 121M, FLOPs: 1841G, Input Size: [640, 2560]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 50.04, mIoU(ms+flip): 51.66}}

  - Name: upernet_swin_l_22k_640_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/upernet_swin_l_22k_640_ade20k.py
    Metadata: {Parameters: 234M, FLOPs: 3230G, Input Size: [640, 2560]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 52.05, mIoU(ms+flip): 53.53}}
    Deviations:
      FLOPs:
        Counted: 2482G
        Cause: Not explained. The parameters agree, and so do Swin-B's FLOPs at this size.

  - Name: sem_fpn_swin_t_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/sem_fpn_swin_t_ade20k.py
    Metadata: {Parameters: 31.9M, FLOPs: 182G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 41.5}}
    Notes: From Table 6 of the CSWin paper.

  - Name: sem_fpn_swin_s_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/sem_fpn_swin_s_ade20k.py
    Metadata: {Parameters: 53.2M, FLOPs: 274G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 45.2}}
    Notes: From Table 6 of the CSWin paper.

  - Name: sem_fpn_swin_b_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/sem_fpn_swin_b_ade20k.py
    Metadata: {Parameters: 91.2M, FLOPs: 422G, Input Size: [512, 2048]}
    Results:
      - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 46.0}}
    Notes: From Table 6 of the CSWin paper.

  - Name: mask2former_swin_t_ade20k
    In Collection: Swin Transformer
    Config: configs/swin/mask2former_swin_t_ade20k.py
    Metadata: {Input Size: [512, 2048]}
    Notes: In neither paper. The head and the recipe are mmseg's.

  - Name: cls_swin_t_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_t_in1k.py
    Metadata: {Parameters: 28M, FLOPs: 4.5G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 81.2, top-5: 95.5}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_tiny_patch4_window7_224.pth
    Notes: The paper has 81.3.

  - Name: cls_swin_s_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_s_in1k.py
    Metadata: {Parameters: 50M, FLOPs: 8.7G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 83.2, top-5: 96.2}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_small_patch4_window7_224.pth
    Notes: The paper has 83.0.

  - Name: cls_swin_b_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_b_in1k.py
    Metadata: {Parameters: 88M, FLOPs: 15.4G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 83.5, top-5: 96.5}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window7_224.pth

  - Name: cls_swin_b_384_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_b_384_in1k.py
    Metadata: {Parameters: 88M, FLOPs: 47.1G, Input Size: [384, 384]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 84.5, top-5: 97.0}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window12_384.pth

  - Name: cls_swin_b_22k_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_b_22k_in1k.py
    Metadata: {Parameters: 88M, FLOPs: 15.4G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 85.2, top-5: 97.5}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window7_224_22kto1k.pth

  - Name: cls_swin_b_22k_384_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_b_22k_384_in1k.py
    Metadata: {Parameters: 88M, FLOPs: 47.1G, Input Size: [384, 384]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 86.4, top-5: 98.0}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window12_384_22kto1k.pth

  - Name: cls_swin_l_22k_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_l_22k_in1k.py
    Metadata: {Parameters: 197M, FLOPs: 34.5G, Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 86.3, top-5: 97.9}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_large_patch4_window7_224_22kto1k.pth

  - Name: cls_swin_l_22k_384_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_l_22k_384_in1k.py
    Metadata: {Parameters: 197M, FLOPs: 103.9G, Input Size: [384, 384]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 87.3, top-5: 98.2}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_large_patch4_window12_384_22kto1k.pth

  - Name: cls_swin_t_no_shift_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_t_no_shift_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 80.2}}
    Notes: >-
      With this backbone, the paper's Cascade Mask R-CNN has box AP 47.7 and mask AP 41.5, and its
      UperNet has multi-scale mIoU 43.3.

  - Name: cls_swin_t_no_pos_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_t_no_pos_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 80.1}}
    Notes: >-
      With this backbone, the paper's Cascade Mask R-CNN has box AP 49.2 and mask AP 42.6, and its
      UperNet has multi-scale mIoU 43.8.

  - Name: cls_swin_t_abs_pos_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_t_abs_pos_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 80.5}}
    Notes: >-
      With this backbone, the paper's Cascade Mask R-CNN has box AP 49.0 and mask AP 42.4, and its
      UperNet has multi-scale mIoU 43.2.

  - Name: cls_swin_t_abs_rel_pos_in1k
    In Collection: Swin Transformer
    Config: configs/swin/cls_swin_t_abs_rel_pos_in1k.py
    Metadata: {Input Size: [224, 224]}
    Results:
      - {Task: Image Classification, Dataset: ImageNet-1k, Metrics: {top-1: 81.3}}
    Notes: >-
      With this backbone, the paper's Cascade Mask R-CNN has box AP 50.2 and mask AP 43.4, and its
      UperNet has multi-scale mIoU 44.0.
