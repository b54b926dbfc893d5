# What `./dev` builds and tests with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch-cpu=2.14.1
  - hdf5=2.2.0
  - catch2=3.16
  - cli11=2.7
  - fmt=12.1
  - nlohmann_json=3.12
  - xxhash=0.8.3
  - cxx-compiler=2.0
  - gxx=15.3
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - h5py=3.16
  - numpy=2.5
  - nanobind=2.12
  - pip
