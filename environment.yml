# The conda route: `micromamba create -f environment.yml` (or mamba, or conda), from this folder.
name: cliora
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.15
  - anywidget>=0.9
  - chardet>=7.4
  - cloudpickle>=3.0
  - filelock>=4.2
  - h5py>=3.11
  - huggingface_hub>=1.0
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - matplotlib-base>=3.9
  - numba>=0.61
  - numpy>=2.0
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=11.0
  - pydantic>=2.8
  - python-calamine>=0.3
  - pytorch>=2.11
  - safetensors>=0.4
  - scipy>=1.13
  - seaborn-base>=0.13
  - torchvision>=0.26
  - tqdm>=4.66
  - transformers>=5.5
  - pip
  - pip:
      - -e .  # which also brings pillow-heif; .[cjk] adds the Japanese and Chinese segmenters, .[dev] the tests
