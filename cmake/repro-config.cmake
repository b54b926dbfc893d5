cmake_policy(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/repro-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/repro-check.cmake)

# The Recorder depends on the layouts of LibTorch's classes. So it is compiled in the project that links it, against
# that project's LibTorch, which may be found before or after this.
function(repro_define_recorder)
  get_target_property(core repro::core LOCATION)
  get_target_property(include repro::compare INTERFACE_INCLUDE_DIRECTORIES)
  get_filename_component(source ${core}/../source ABSOLUTE)
  file(GLOB sources ${source}/libtorch/adapter/*.cpp ${source}/libtorch/attach/*.cpp ${source}/libtorch/recorder/*.cpp)
  add_library(repro_recorder SHARED EXCLUDE_FROM_ALL ${sources})
  add_library(repro::recorder ALIAS repro_recorder)
  target_include_directories(repro_recorder PRIVATE ${source})
  target_include_directories(repro_recorder SYSTEM PUBLIC ${include})
  target_compile_features(repro_recorder PUBLIC cxx_std_20)
  # RecordFunction has another layout without NDEBUG than in LibTorch's own build.
  target_compile_definitions(repro_recorder PRIVATE NDEBUG)
  target_compile_options(repro_recorder PRIVATE -O2 -w)
  target_link_options(repro_recorder PRIVATE LINKER:--as-needed LINKER:-z,nodelete)
  target_link_libraries(repro_recorder PUBLIC repro::core PRIVATE torch ${CMAKE_DL_LIBS})
  # `repro record` knows the library by its name.
  set_target_properties(repro_recorder PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 CXX_SCAN_FOR_MODULES OFF
    CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON DEBUG_POSTFIX "" CXX_CLANG_TIDY "")
endfunction()

if(NOT TARGET repro::recorder)
  repro_define_recorder()
endif()
