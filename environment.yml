# From the top of the clone: micromamba create -f environment.yml (or conda env create), then activate it.
name: paperkit
channels:
  - conda-forge
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - -r requirements.lock
      - -e .
