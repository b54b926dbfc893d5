function(repro_example path)
  cmake_path(GET path STEM name)
  add_executable(example_${name} ${path}.cpp)
  target_compile_features(example_${name} PRIVATE cxx_std_20)
  target_link_libraries(example_${name} PRIVATE ${TORCH_LIBRARIES} ${ARGN})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endfunction()

repro_example(train)
repro_example(port/port)
repro_example(with_recorder repro::recorder)

# The project gates its own example as any other would.
repro_add_check(NAME "example: train repeats itself" COMMAND example_train STEPS 6)
repro_add_check(NAME "example: a resume of train rejoins it" COMMAND example_train
  RESUME example_train resume-whole)
