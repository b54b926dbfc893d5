repro_layer(repro_verbs
  SOURCES diff.cpp pack.cpp record.cpp run_tool.cpp show.cpp terminal.cpp
  LINKS repro_launch repro_report CLI11::CLI11 fmt::fmt)
repro_compile_together(repro_verbs)

function(repro_tool name source)
  add_executable(${name} ${source})
  repro_compile_options(${name})
  target_link_libraries(${name} PRIVATE repro_verbs CLI11::CLI11)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR}>)
endfunction()
repro_tool(repro repro_main.cpp)
repro_tool(repro-diff repro_diff_main.cpp)

# All that it takes to record and compare.
add_custom_target(repro_tools DEPENDS repro repro-diff)
if(TARGET repro_python_package)
  add_dependencies(repro_tools repro_python_package)
endif()
if(TARGET repro_attach)
  add_dependencies(repro_tools repro_preload repro_attach)
endif()
