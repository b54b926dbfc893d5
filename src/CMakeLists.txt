repro_layer(repro_common FOLDER common LINKS ${REPRO_FMT} Threads::Threads)

repro_layer(repro_digest
  SOURCES digest/digest.cpp digest/dtype.cpp digest/kernel.cpp digest/kernel_scalar.cpp digest/sketch.cpp
          digest/team.cpp digest/device.cpp
  LINKS Threads::Threads ${CMAKE_DL_LIBS})

# Fused multiply-adds would make the sketch depend on the processor. It is optimized in every build type.
function(repro_digest_options target)
  target_include_directories(${target} SYSTEM PRIVATE ${REPRO_XXHASH_INCLUDE_DIR})
  target_compile_options(${target} PRIVATE -O3 -ffp-contract=off -fno-fast-math -Wno-psabi)
endfunction()

function(repro_digest_kernel name source)
  add_library(repro_kernel_${name} OBJECT digest/${source})
  repro_compile_options(repro_kernel_${name})
  repro_digest_options(repro_kernel_${name})
  # xxHash's own distance for prefetching is too short to keep memory busy.
  target_compile_definitions(repro_kernel_${name} PRIVATE
    REPRO_KERNEL=${name}_kernel REPRO_KERNEL_NAME="${name}" XXH_PREFETCH_DIST=2048)
  target_compile_options(repro_kernel_${name} PRIVATE ${ARGN})
  target_sources(repro_digest PRIVATE $<TARGET_OBJECTS:repro_kernel_${name}>)
endfunction()

repro_digest_options(repro_digest)
include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)
repro_digest_kernel(baseline kernel_vector.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  repro_digest_kernel(avx2 kernel_vector.cpp -mavx2 -mfma)
  repro_digest_kernel(avx512 kernel_avx512.cpp -mavx512f)
  # GCC 12 finds fault with its own AVX-512 headers.
  target_compile_options(repro_kernel_avx512 PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
endif()

repro_layer(repro_log FOLDER log LINKS repro_common repro_digest HDF5::HDF5 ${REPRO_FMT} nlohmann_json::nlohmann_json)

repro_layer(repro_record FOLDER record LINKS repro_log ${REPRO_FMT} nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

repro_compile_together(repro_common repro_log repro_record)

# All that records without LibTorch, as one library. The Recorder and the attached library share it, and with it the
# trace; and `repro setup` links to it, so that it needs no HDF5.
set(core_layers repro_common repro_digest repro_log repro_record)
set_target_properties(${core_layers} PROPERTIES CXX_VISIBILITY_PRESET default)
list(TRANSFORM core_layers REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE core_objects)
add_library(repro_core SHARED ${core_objects})
repro_guest_library(repro_core ${REPRO_SUPPORT_DIR})
target_link_libraries(repro_core PRIVATE repro_record)
target_link_options(repro_core PRIVATE LINKER:-Bsymbolic LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/record/exports.map)
set_target_properties(repro_core PROPERTIES EXPORT_NAME core OUTPUT_NAME repro_core-${PROJECT_VERSION} LINKER_LANGUAGE CXX)

# This lands in every child of a recorded command, so it must bring no library along. It suits any LibTorch.
add_library(repro_preload MODULE libtorch/preload/environment.cpp libtorch/preload/loader.cpp libtorch/preload/preload.cpp
  libtorch/preload/writes.cpp libtorch/preload/chance.cpp)
repro_guest_library(repro_preload ${REPRO_SUPPORT_DIR})
target_compile_options(repro_preload PRIVATE -fno-exceptions -fasynchronous-unwind-tables)
# It stands in for functions that the static library has too.
target_link_options(repro_preload PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections LINKER:-z,muldefs)
target_link_libraries(repro_preload PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

# What `repro setup` and repro-config.cmake compile for the user's LibTorch.
file(GLOB setup_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  libtorch/*/* common/*.hpp digest/*.hpp log/*.hpp record/*.hpp)
repro_copy_files(repro_setup_sources ${CMAKE_CURRENT_SOURCE_DIR} ${REPRO_SUPPORT_DIR}/source ${setup_sources})
repro_copy_files(repro_setup_headers ${PROJECT_SOURCE_DIR}/include ${REPRO_SUPPORT_DIR}/source repro/error.hpp)

repro_layer(repro_compare FOLDER compare LINKS repro_log ${REPRO_FMT})
repro_compile_together(repro_compare)

repro_layer(repro_diagnose FOLDER diagnose LINKS repro_compare ${REPRO_FMT})
repro_compile_together(repro_diagnose)

repro_layer(repro_report FOLDER report LINKS repro_diagnose ${REPRO_FMT} nlohmann_json::nlohmann_json)
repro_compile_together(repro_report)
# The page is joined while configuring, so that the linters find it without a build.
file(GLOB page_files CONFIGURE_DEPENDS report/html/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
repro_embed_page(${CMAKE_CURRENT_SOURCE_DIR}/report/html ${CMAKE_CURRENT_BINARY_DIR}/generated/html_page.hpp)
target_include_directories(repro_report SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

repro_layer(repro_overlay FOLDER overlay LINKS repro_common ${REPRO_FMT} nlohmann_json::nlohmann_json)
repro_layer(repro_process FOLDER process LINKS repro_overlay ${REPRO_FMT})
repro_layer(repro_files FOLDER files LINKS repro_overlay repro_record ${REPRO_FMT} nlohmann_json::nlohmann_json)
repro_layer(repro_launch FOLDER launch LINKS repro_files repro_process repro_record repro_compare ${REPRO_FMT})
repro_layer(repro_rerun FOLDER rerun LINKS repro_launch repro_diagnose ${REPRO_FMT})
repro_layer(repro_commands FOLDER commands LINKS repro_rerun ${REPRO_FMT} nlohmann_json::nlohmann_json)
repro_compile_together(repro_overlay repro_files repro_process repro_launch repro_rerun repro_commands)
file(RELATIVE_PATH support_from_bin /${CMAKE_INSTALL_BINDIR} /${REPRO_SUPPORT_DIR})
file(RELATIVE_PATH package_from_bin /${CMAKE_INSTALL_BINDIR} /${REPRO_PACKAGE_DIR})
target_compile_definitions(repro_launch PRIVATE
  REPRO_SUPPORT_FOLDER="${support_from_bin}" REPRO_PACKAGE_FOLDER="${package_from_bin}")

# The comparison that programs call, which is done by `repro-diff`.
repro_layer(repro_library FOLDER library LINKS repro_common ${REPRO_FMT} nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
file(RELATIVE_PATH bin_from_library /${CMAKE_INSTALL_LIBDIR} /${CMAKE_INSTALL_BINDIR})
file(RELATIVE_PATH bin_from_package /${REPRO_PACKAGE_DIR} /${CMAKE_INSTALL_BINDIR})
target_compile_definitions(repro_library PRIVATE
  REPRO_BIN_FROM_LIBRARY="${bin_from_library}" REPRO_BIN_FROM_PACKAGE="${bin_from_package}")

# repro::compare, for include/repro/compare.hpp.
add_library(repro_diff SHARED $<TARGET_OBJECTS:repro_compare> $<TARGET_OBJECTS:repro_diagnose>
  $<TARGET_OBJECTS:repro_report> $<TARGET_OBJECTS:repro_library>)
add_library(repro::compare ALIAS repro_diff)
repro_guest_library(repro_diff ${CMAKE_INSTALL_LIBDIR})
target_link_libraries(repro_diff PRIVATE repro_log)
target_include_directories(repro_diff PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(repro_diff PROPERTIES EXPORT_NAME compare OUTPUT_NAME repro_compare LINKER_LANGUAGE CXX)

if(nanobind_FOUND)
  add_subdirectory(python)
endif()

if(NOT Torch_FOUND)
  return()
endif()

repro_layer(repro_torch FOLDER libtorch/adapter LINKS repro_core ${CMAKE_DL_LIBS})
repro_use_torch(repro_torch)

repro_layer(repro_attaching FOLDER libtorch/attach LINKS repro_torch)
repro_use_torch(repro_attaching)

# repro::recorder, for include/repro/recorder.hpp. A program links it beside its own LibTorch.
add_library(repro_recorder SHARED libtorch/recorder/recorder.cpp $<TARGET_OBJECTS:repro_attaching>)
add_library(repro::recorder ALIAS repro_recorder)
repro_guest_library(repro_recorder ${CMAKE_INSTALL_LIBDIR})
repro_use_torch(repro_recorder)
target_link_libraries(repro_recorder PRIVATE repro_torch PUBLIC repro_core)
target_include_directories(repro_recorder PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

add_library(repro_attach MODULE $<TARGET_OBJECTS:repro_attaching>)
repro_guest_library(repro_attach ${REPRO_SUPPORT_DIR}/torch-${Torch_VERSION})
repro_use_torch(repro_attach)
set_target_properties(repro_attach PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(repro_attach PRIVATE repro_torch)

add_library(repro_trace MODULE libtorch/trace/tracer.cpp)
repro_guest_library(repro_trace ${REPRO_SUPPORT_DIR}/torch-${Torch_VERSION})
repro_use_torch(repro_trace)
target_link_libraries(repro_trace PRIVATE ${CMAKE_DL_LIBS})
