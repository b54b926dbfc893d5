# Included before project(), whose own message for a missing compiler would be the first of several stops.
function(repro_stop_for_lack_of what)
  message(FATAL_ERROR "To be built, repro-audit needs what is missing or too old here: ${what}. Run one of these, and try again:\n"
    "  sudo apt-get install g++ libhdf5-dev libfmt-dev nlohmann-json3-dev libcli11-dev libxxhash-dev\n"
    "  conda install -c conda-forge cxx-compiler hdf5 fmt nlohmann_json cli11 xxhash")
endfunction()

if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CXX})
  find_program(compiler NAMES c++ g++ clang++ NO_CACHE)
  if(NOT compiler)
    repro_stop_for_lack_of("a C++ compiler")
  endif()
  unset(compiler)
endif()
