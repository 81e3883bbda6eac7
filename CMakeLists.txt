cmake_minimum_required(VERSION 3.20)
project(berth LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

# Builds into berth_<name> what it is made from, which the package checks before loading it.
function(berth_stamp name)
  set(stem "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  add_custom_target(stamp_${name}
    COMMAND "${Python_EXECUTABLE}" -P "${PROJECT_SOURCE_DIR}/python/berth/_native/stamp.py"
            ${name} "${CMAKE_CURRENT_BINARY_DIR}"
    BYPRODUCTS "${stem}Stamp.cpp" "${stem}.sources")
  add_dependencies(berth_${name} stamp_${name})
  target_sources(berth_${name} PRIVATE "${stem}Stamp.cpp")
  set_source_files_properties("${stem}Stamp.cpp" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  install(FILES "${stem}.sources" DESTINATION berth/_native)
endfunction()

# A wheel must hold no path of the machine that built it, and MLIR's assertions name their files.
if(SKBUILD)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
    OUTPUT_VARIABLE python_folders COMMAND_ERROR_IS_FATAL ANY)
  foreach(folder "${PROJECT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}" ${python_folders})
    add_compile_options("-ffile-prefix-map=${folder}=.")
  endforeach()
endif()

option(BERTH_RUNTIME_ONLY "Build only what runs artifacts, which needs no MLIR")
if(NOT BERTH_RUNTIME_ONLY)
  add_subdirectory(dialects)
endif()
add_subdirectory(native)
