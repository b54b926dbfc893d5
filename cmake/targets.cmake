# The build tree is laid out like an installation, so that `repro` finds its libraries in one way.
set(REPRO_SUPPORT_DIR ${CMAKE_INSTALL_LIBDIR}/repro)
# In a wheel, all else lies inside the Python package.
if(SKBUILD)
  set(REPRO_PACKAGE_DIR repro_audit)
else()
  set(REPRO_PACKAGE_DIR ${REPRO_SUPPORT_DIR}/python/repro_audit)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

function(repro_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(${target} PRIVATE REPRO_VERSION="${PROJECT_VERSION}")
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${REPRO_WARNINGS_AS_ERRORS}>:-Werror>)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # A preloaded library lands in programs that have no sanitizer's runtime.
  if(REPRO_SANITIZE AND NOT target MATCHES "^(repro_preload|fixture_hostile_system|fixture_raw_writer)$")
    target_compile_options(${target} PRIVATE -fsanitize=${REPRO_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
    target_link_options(${target} PRIVATE -fsanitize=${REPRO_SANITIZE})
  endif()
endfunction()

# One layer of the code. It sees the headers of third parties only where it links them.
function(repro_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FOLDER" "SOURCES;LINKS")
  if(arg_FOLDER)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS ${arg_FOLDER}/*.cpp)
  endif()
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINKS})
  repro_compile_options(${name})
endfunction()

# For targets whose headers (LibTorch's, fmt's, CLI11's, Catch2's) take far longer to compile than their own code.
function(repro_compile_together)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

function(repro_use_torch target)
  target_link_libraries(${target} PRIVATE ${TORCH_LIBRARIES})
  # RecordFunction has another layout without NDEBUG than in LibTorch's own build.
  target_compile_definitions(${target} PRIVATE NDEBUG)
  repro_compile_together(${target})
endfunction()

# A library that is loaded into someone else's process: it exports nothing of its parts, and since it leaves fork and
# exit handlers behind, it is never unloaded.
function(repro_guest_library target folder)
  repro_compile_options(${target})
  target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/${folder}>)
endfunction()

# Joins the files of the HTML report into one C++ string.
function(repro_embed_page folder output)
  file(READ ${folder}/page.html page)
  file(READ ${folder}/page.css style)
  file(GLOB scripts ${folder}/*.js)
  foreach(file IN LISTS scripts)
    file(READ ${file} part)
    string(APPEND script "${part}")
  endforeach()
  string(REPLACE "/*STYLE*/" "${style}" page "${page}")
  string(REPLACE "/*SCRIPT*/" "${script}" page "${page}")
  file(WRITE ${output}.new "constexpr const char* html_page = R\"embedded(${page})embedded\";\n")
  file(COPY_FILE ${output}.new ${output} ONLY_IF_DIFFERENT)
endfunction()

# Copies files into the build tree, as they will lie in an installation.
function(repro_copy_files target from to)
  foreach(file IN LISTS ARGN)
    set(copy ${PROJECT_BINARY_DIR}/${to}/${file})
    add_custom_command(OUTPUT ${copy} DEPENDS ${from}/${file} COMMAND ${CMAKE_COMMAND} -E copy ${from}/${file} ${copy})
    list(APPEND copies ${copy})
  endforeach()
  add_custom_target(${target} ALL DEPENDS ${copies})
endfunction()
