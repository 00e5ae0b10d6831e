# One file for CPU and CUDA machines: with no build pinned, the solver picks what the machine can run.
name: casd
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch>=2.10
  - torchvision
  - py-opencv=*=headless*  # includes ximgproc, for selective search
  - timm
  - scipy
  - numba
  - pycocotools
  - tensorboard
  - pip
