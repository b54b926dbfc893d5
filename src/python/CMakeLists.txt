# On Python 3.12 and later this is built for the stable ABI, and then loads in any of them.
nanobind_add_module(repro_python STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS
  callbacks.cpp callers.cpp listener.cpp lock_step.cpp native.cpp origins.cpp patches.cpp sources.cpp taking.cpp
  tensors.cpp training.cpp)
repro_compile_together(repro_python)
repro_compile_options(repro_python)
target_link_libraries(repro_python PRIVATE repro_record repro_library repro_report)
target_link_options(repro_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)

# The package is put together in the build tree, where `repro` looks for it.
set(package ${PROJECT_BINARY_DIR}/${REPRO_PACKAGE_DIR})
set_target_properties(repro_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/repro_audit
  repro_audit/*.py repro_audit/*.pyi repro_audit/py.typed)
repro_copy_files(repro_python_package ${CMAKE_CURRENT_SOURCE_DIR}/repro_audit ${REPRO_PACKAGE_DIR} ${files})
add_dependencies(repro_python_package repro_python)

install(TARGETS repro_python LIBRARY DESTINATION ${REPRO_PACKAGE_DIR})
install(DIRECTORY repro_audit/ DESTINATION ${REPRO_PACKAGE_DIR} PATTERN __pycache__ EXCLUDE)
