# conda env create -f environment.yml, from the root of the repository
name: ckpt-inspect
channels:
  - conda-forge
dependencies:
  - python=3.11
  - jupyterlab>=4.2
  - ipywidgets>=8.1
  - numpy>=1.26,<2  # MindSpore fails on NumPy 2
  - pandas>=2.1
  - matplotlib-base>=3.8
  - scipy>=1.11
  - pip
  - pip:
      - torch==2.13.0
      - mindspore>=2.10  # not on conda-forge
      - -e .[all]
