name: daod
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - detectron2 0.6.*
  - pytorch >=2.10
  - torchvision
  - huggingface_hub
  - pillow
  - pycocotools
  - safetensors
  - scipy
  - tensorboard
  - tqdm
  - pip
  - setuptools >=77
  # Checks
  - hypothesis
  - mypy 1.20.*
  - pytest
  - ruff 0.16.*
