include(${CMAKE_CURRENT_LIST_DIR}/repro-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/repro-check.cmake)
