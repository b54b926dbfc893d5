include(CMakePackageConfigHelpers)

install(TARGETS repro repro-diff)
install(TARGETS repro_diff EXPORT repro_targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/repro TYPE INCLUDE)
if(TARGET repro_recorder)
  install(TARGETS repro_recorder EXPORT repro_targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS repro_preload repro_attach LIBRARY DESTINATION ${REPRO_SUPPORT_DIR})
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/repro)
install(EXPORT repro_targets NAMESPACE repro:: FILE repro-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(repro-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/repro-config-version.cmake DESTINATION ${package_dir})
