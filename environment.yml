# tools/create_env.py adds which builds to take, for the CPU or for CUDA, and with CUDA its compiler.
name: daod
channels:
  - conda-forge
dependencies:
  - python 3.12.*  # Detectron2 has no build for a later Python on PyTorch 2.10
  - detectron2 0.6.*
  - pytorch >=2.10
  - torchvision
  - filelock >=3.30
  - huggingface_hub
  - jinja2
  - onnx
  - onnxruntime
  - onnxscript >=0.5.6
  - opencv >=4.13
  - pillow >=10.1
  - pycocotools
  - safetensors
  - scipy
  - tensorboard
  - tqdm
  - pip
  - setuptools >=77
  # Checks
  - hypothesis
  - pytest
  - pytest-xdist
  - python-build
  - transformers
