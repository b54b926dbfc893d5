include(CMakePackageConfigHelpers)

# The component `commands` is what a wheel holds.
install(TARGETS repro-diff COMPONENT commands)
install(TARGETS repro EXPORT repro_targets COMPONENT commands)
install(TARGETS repro_core EXPORT repro_targets LIBRARY DESTINATION ${REPRO_SUPPORT_DIR} COMPONENT commands)
install(TARGETS repro_preload LIBRARY DESTINATION ${REPRO_SUPPORT_DIR} COMPONENT commands)
install(DIRECTORY ${PROJECT_BINARY_DIR}/${REPRO_SUPPORT_DIR}/source DESTINATION ${REPRO_SUPPORT_DIR} COMPONENT commands)
install(TARGETS repro_diff EXPORT repro_targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/repro TYPE INCLUDE)
if(TARGET repro_recorder)
  install(TARGETS repro_recorder EXPORT repro_targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS repro_attach repro_trace LIBRARY DESTINATION ${REPRO_SUPPORT_DIR}/torch-${Torch_VERSION})
  set_target_properties(repro_recorder PROPERTIES INSTALL_RPATH $ORIGIN/repro)
  set_target_properties(repro_attach PROPERTIES INSTALL_RPATH $ORIGIN/..)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/repro)
install(EXPORT repro_targets NAMESPACE repro:: FILE repro-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(repro-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/repro-config.cmake cmake/repro-check.cmake ${PROJECT_BINARY_DIR}/repro-config-version.cmake
  DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_NAME repro-audit)
  include(CPack)
endif()
