# conda env create -f environment.yml, from the root of the repository
name: ckpt-inspect
channels:
  - conda-forge
dependencies:
  - python=3.11
  - jupyterlab>=4.2
  - ipywidgets>=8.1
  - pip
  # MindSpore comes only from pip, and pip's builds load the system's libstdc++. That is too old
  # for conda's later builds of sqlite, pandas and matplotlib, so those two come from pip as well.
  - libsqlite<3.51
  - pip:
      - torch==2.13.0
      - mindspore>=2.10
      - numpy>=1.26,<2
      - pandas>=2.1
      - matplotlib>=3.8
      - -e .[all]
