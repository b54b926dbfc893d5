function(repro_example name)
  add_executable(example_${name} ${name}.cpp)
  target_compile_features(example_${name} PRIVATE cxx_std_20)
  target_link_libraries(example_${name} PRIVATE ${TORCH_LIBRARIES} ${ARGN})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endfunction()

repro_example(train)
repro_example(with_recorder repro::recorder)
