# What scripts/build_wheel.sh builds with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - sysroot_linux-64=2.28
  - gxx_impl_linux-64=12.4
  # The last that compiles for all of sm_50 to sm_120.
  - cuda-nvcc-impl=12.9
  # The shared one would bring curl and OpenSSL into the user's process.
  - hdf5-static=1.12.2=nompi*
  - zlib
  - cli11=2.7
  - fmt=12.1
  - nlohmann_json=3.12
  - xxhash=0.8.3
  - cmake
  - ninja
  - ccache
  - patchelf=0.17
