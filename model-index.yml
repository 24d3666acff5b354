Import:
  - configs/swin/metafile.yml
  - configs/cswin/metafile.yml
  - configs/uformer/metafile.yml
