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

add_subdirectory(dialects)
add_subdirectory(native)
