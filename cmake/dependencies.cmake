find_package(Threads REQUIRED)
find_package(HDF5 1.10.3 REQUIRED COMPONENTS C)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
# Used as a header only, and Debian's package has no CMake files.
find_path(REPRO_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

if(REPRO_WITH_TORCH STREQUAL "AUTO")
  find_package(Torch QUIET)
  if(NOT Torch_FOUND)
    message(STATUS "LibTorch was not found, so only the commands are built. Put it on CMAKE_PREFIX_PATH to record.")
  endif()
elseif(REPRO_WITH_TORCH)
  find_package(Torch REQUIRED)
else()
  set(Torch_FOUND FALSE)
endif()

# An older LibTorch may use the old ABI of std::string, which the libraries above do not.
if(Torch_FOUND AND TORCH_CXX_FLAGS MATCHES "_GLIBCXX_USE_CXX11_ABI=0")
  message(FATAL_ERROR "This LibTorch has the pre-C++11 ABI. Use a build with the C++11 ABI, as all are from 2.7 on.")
endif()
