# librepro_cuda.so. nvcc compiles only the kernels, into an image that the library embeds,
# so CMake's CUDA language is not needed, and nothing of the toolkit is linked.
set(REPRO_WITH_CUDA AUTO CACHE STRING "Build the digest for CUDA tensors, which needs nvcc 12 or later: ON, OFF or AUTO")

set(cuda_sources ${PROJECT_SOURCE_DIR}/src/digest/cuda)
target_sources(repro_digest PRIVATE ${cuda_sources}/job_list.cpp ${cuda_sources}/plan.cpp ${cuda_sources}/self_check.cpp)
target_link_libraries(repro_digest PRIVATE ${CMAKE_DL_LIBS})

function(repro_cuda_library target folder driver)
  add_library(${target} MODULE ${PROJECT_SOURCE_DIR}/src/digest/cuda/library.cpp ${driver})
  repro_guest_library(${target} ${folder})
  target_include_directories(${target} SYSTEM PRIVATE ${REPRO_XXHASH_INCLUDE_DIR})
  target_compile_options(${target} PRIVATE -O2 -ffp-contract=off -fno-fast-math)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
endfunction()

if(NOT REPRO_WITH_CUDA)
  return()
endif()

# Fused multiply-adds and flushed subnormals would change the sketch.
set(nvcc_flags -std=c++20 -O3 --expt-relaxed-constexpr --fmad=false --ftz=false -Wno-deprecated-gpu-targets
  -I${PROJECT_SOURCE_DIR}/src)

find_program(REPRO_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
set(cuda_problem "nvcc was not found")
if(REPRO_NVCC AND NOT REPRO_NVCC_HOST_COMPILER)
  # Only its headers are used, so it need not be the project's compiler, which may be too new for nvcc.
  foreach(compiler IN ITEMS $ENV{CUDAHOSTCXX} /usr/bin/g++ ${CMAKE_CXX_COMPILER})
    execute_process(
      COMMAND ${REPRO_NVCC} ${nvcc_flags} -ccbin ${compiler} -ptx ${cuda_sources}/kernels.cu
              -o ${CMAKE_CURRENT_BINARY_DIR}/trial.ptx
      RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
    if(NOT failed)
      set(REPRO_NVCC_HOST_COMPILER ${compiler} CACHE FILEPATH "The host compiler for nvcc" FORCE)
      break()
    endif()
    set(cuda_problem "${REPRO_NVCC} cannot compile the kernels (${complaint})")
  endforeach()
endif()
if(NOT REPRO_NVCC OR NOT REPRO_NVCC_HOST_COMPILER)
  if(NOT REPRO_WITH_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "REPRO_WITH_CUDA is on, but ${cuda_problem}. Set REPRO_NVCC or REPRO_NVCC_HOST_COMPILER.")
  endif()
  message(STATUS "CUDA tensors will be copied to the host to be hashed, since ${cuda_problem}.")
  return()
endif()

# Machine code for each GPU that PyTorch's wheels have it for, as far as this nvcc knows them, and PTX from which the
# driver compiles for any other.
execute_process(COMMAND ${REPRO_NVCC} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "sm_(50|60|70|75|80|86|90|100|110|120)\n" machines "${known}")
list(TRANSFORM machines STRIP)
list(SORT machines COMPARE NATURAL)
list(GET machines 0 oldest)
string(REPLACE sm_ compute_ oldest ${oldest})
list(JOIN machines , machines)
if(REPRO_WARNINGS_AS_ERRORS)
  list(APPEND nvcc_flags -Werror all-warnings)
endif()

set(cuda_image ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(OUTPUT ${cuda_image} DEPENDS ${cuda_sources}/kernels.cu DEPFILE ${cuda_image}.d VERBATIM
  COMMAND ${REPRO_NVCC} ${nvcc_flags} -ccbin ${REPRO_NVCC_HOST_COMPILER} -fatbin -Xfatbin=-compress=false
          -gencode arch=${oldest},code=[${machines},${oldest}]
          -MD -MF ${cuda_image}.d ${cuda_sources}/kernels.cu -o ${cuda_image})

repro_cuda_library(repro_cuda ${REPRO_SUPPORT_DIR} ${cuda_sources}/driver.cpp)
set_source_files_properties(${cuda_sources}/driver.cpp PROPERTIES
  OBJECT_DEPENDS ${cuda_image} COMPILE_DEFINITIONS REPRO_CUDA_IMAGE="${cuda_image}")
target_sources(repro_cuda PRIVATE ${cuda_image})
install(TARGETS repro_cuda LIBRARY DESTINATION ${REPRO_SUPPORT_DIR})
