cmake_minimum_required(VERSION 3.25)
project(repro VERSION 0.1.0 DESCRIPTION "Find where two training runs first differ" LANGUAGES C CXX)

set(REPRO_WITH_TORCH AUTO CACHE STRING "Build the recorder, which needs LibTorch: ON, OFF or AUTO")
set(REPRO_WITH_PYTHON AUTO CACHE STRING "Build the Python package, which needs nanobind: ON, OFF or AUTO")
option(REPRO_BUILD_TESTS "Build the tests and examples, which need Catch2 3" OFF)
option(REPRO_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)
include(cmake/repro-check.cmake)

add_subdirectory(src)
add_subdirectory(tools)
include(cmake/install.cmake)

if(REPRO_BUILD_TESTS)
  enable_testing()
  if(TARGET repro_recorder)
    add_subdirectory(examples)
    add_subdirectory(fixtures)
  endif()
  add_subdirectory(tests)
endif()
