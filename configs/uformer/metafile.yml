# Every result is the authors' own, as public summaries of the CVPR paper quote it. After editing,
# run `python -m mmwin.zoo` to rewrite the table in README.md.
Collections:
  - Name: Uformer
    Paper:
      Title: "Uformer: A General U-Shaped Transformer for Image Restoration"
      URL: https://arxiv.org/abs/2106.03106
    Code: {URL: "https://github.com/ZhendongWang6/Uformer"}
    README: configs/uformer/README.md

Models:
  - Name: denoise_uformer_t_sidd
    In Collection: Uformer
    Config: configs/uformer/denoise_uformer_t_sidd.py
    Metadata: {Parameters: 5.23M, FLOPs: 12.00G, Input Size: [256, 256]}
    Deviations:
      FLOPs: {Counted: 11.27G, Cause: &formula The authors' figure comes from a hand-written formula.}
    Results:
      - {Task: Image Denoising, Dataset: SIDD, Metrics: {PSNR: 39.66}}

  - Name: denoise_uformer_s_sidd
    In Collection: Uformer
    Config: configs/uformer/denoise_uformer_s_sidd.py
    Metadata: {Parameters: 20.63M, FLOPs: 43.86G, Input Size: [256, 256]}
    Deviations:
      FLOPs: {Counted: 40.99G, Cause: *formula}
    Results:
      - {Task: Image Denoising, Dataset: SIDD, Metrics: {PSNR: 39.77}}

  - Name: denoise_uformer_b_sidd
    In Collection: Uformer
    Config: configs/uformer/denoise_uformer_b_sidd.py
    Metadata: {Parameters: 50.88M, FLOPs: 89.46G, Input Size: [256, 256]}
    Deviations:
      FLOPs: {Counted: 86.57G, Cause: *formula}
    Results:
      - {Task: Image Denoising, Dataset: SIDD, Metrics: {PSNR: 39.89, SSIM: 0.960}}

  - Name: denoise_uformer_s_cross_sidd
    In Collection: Uformer
    Config: configs/uformer/denoise_uformer_s_cross_sidd.py
    Results:
      - {Task: Image Denoising, Dataset: SIDD, Metrics: {PSNR: 39.75}}
    Notes: >-
      From version 1 of the paper. The width behind this result is unconfirmed; the config takes 44,
      at which the model costs about as much as with the concat skip.

  - Name: denoise_uformer_s_concat_cross_sidd
    In Collection: Uformer
    Config: configs/uformer/denoise_uformer_s_concat_cross_sidd.py
    Results:
      - {Task: Image Denoising, Dataset: SIDD, Metrics: {PSNR: 39.73}}
    Notes: >-
      From version 1 of the paper, at a width that is unconfirmed too. The authors' code misaligns
      this skip's position bias and mask with its keys; mmwin aligns them.

  - Name: denoise_uformer_b_dnd
    In Collection: Uformer
    Config: configs/uformer/denoise_uformer_b_dnd.py
    Metadata: {Parameters: 50.88M}
    Results:
      - {Task: Image Denoising, Dataset: DND, Metrics: {PSNR: 40.04, SSIM: 0.956}}
    Notes: Tests the SIDD weights.

  - Name: deblur_uformer_b_gopro
    In Collection: Uformer
    Config: configs/uformer/deblur_uformer_b_gopro.py
    Metadata: {Parameters: 50.88M}
    Results:
      - {Task: Deblurring, Dataset: GoPro, Metrics: {PSNR: 33.06, SSIM: 0.967}}

  - Name: deblur_uformer_b_hide
    In Collection: Uformer
    Config: configs/uformer/deblur_uformer_b_hide.py
    Metadata: {Parameters: 50.88M}
    Results:
      - {Task: Deblurring, Dataset: HIDE, Metrics: {PSNR: 30.90, SSIM: 0.953}}
    Notes: Tests the GoPro weights.

  - Name: deblur_uformer_b_realblur_r
    In Collection: Uformer
    Config: configs/uformer/deblur_uformer_b_realblur_r.py
    Metadata: {Parameters: 50.88M}
    Results:
      - {Task: Deblurring, Dataset: RealBlur-R, Metrics: {PSNR: 36.19, SSIM: 0.956}}
    Notes: Tests the GoPro weights.

  - Name: deblur_uformer_b_realblur_j
    In Collection: Uformer
    Config: configs/uformer/deblur_uformer_b_realblur_j.py
    Metadata: {Parameters: 50.88M}
    Results:
      - {Task: Deblurring, Dataset: RealBlur-J, Metrics: {PSNR: 29.09, SSIM: 0.886}}
    Notes: Tests the GoPro weights.

  - Name: defocus_uformer_b_dpdd
    In Collection: Uformer
    Config: configs/uformer/defocus_uformer_b_dpdd.py
    Metadata: {Parameters: 50.88M}
    Results:
      - {Task: Defocus Deblurring, Dataset: DPDD, Metrics: {PSNR: 26.28, SSIM: 0.891}}
    Notes: >-
      The authors released no code or weights for this task. That they fed both dual-pixel views,
      as this config does, is unconfirmed.

  - Name: derain_uformer_b_spa
    In Collection: Uformer
    Config: configs/uformer/derain_uformer_b_spa.py
    Metadata: {Parameters: 50.88M}
    Results:
      - {Task: Deraining, Dataset: SPA-Data, Metrics: {PSNR: 47.84, SSIM: 0.9925}}
    Notes: The authors released no code or weights for this task.

  - Name: denoise_uformer_t_gaussian
    In Collection: Uformer
    Config: configs/uformer/denoise_uformer_t_gaussian.py
    Notes: >-
      Not one of the paper's recipes. It trains on clean images, adding noise of sigma 25.
