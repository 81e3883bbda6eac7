foreach(package mlir llvm)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import ${package}; print(list(${package}.__path__)[0])"
    OUTPUT_VARIABLE ${package}_root OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()

# The wheels' CMake files would look for every library that LLVM was built with; the headers and
# mlir-tblgen are all that a dialect needs.
set(source "${CMAKE_CURRENT_SOURCE_DIR}/berth")
file(GLOB definitions CONFIGURE_DEPENDS "${source}/*.td")
function(generate output)
  add_custom_command(
    OUTPUT ${output} DEPENDS ${definitions}
    COMMAND "${CMAKE_COMMAND}" -E env "LD_LIBRARY_PATH=${llvm_root}/lib"
            "${mlir_root}/bin/mlir-tblgen" ${ARGN} -I "${source}" -I "${mlir_root}/include"
            "${source}/BerthOps.td" -o ${output})
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()
generate(BerthDialect.h.inc -gen-dialect-decls -dialect=berth)
generate(BerthDialect.cpp.inc -gen-dialect-defs -dialect=berth)
generate(BerthAttrs.h.inc -gen-attrdef-decls -attrdefs-dialect=berth)
generate(BerthAttrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=berth)
generate(BerthOps.h.inc -gen-op-decls)
generate(BerthOps.cpp.inc -gen-op-defs)
generate(_berth_ops_gen.py -gen-python-op-bindings -bind-dialect=berth)

add_library(berth_dialect MODULE
  berth/Dialect.cpp berth/Attributes.cpp berth/BufferOps.cpp berth/ControlOps.cpp
  berth/KernelOps.cpp ${generated})
target_include_directories(berth_dialect SYSTEM PRIVATE
  "${mlir_root}/include" "${llvm_root}/include" "${CMAKE_CURRENT_BINARY_DIR}")
# As the wheels were built: no RTTI, no exceptions, assertions on.
target_compile_options(berth_dialect PRIVATE -O1 -fno-rtti -fno-exceptions -UNDEBUG)
set_target_properties(berth_dialect PROPERTIES UNITY_BUILD ON)
# libMLIRPythonCAPI exports the C++ API; libMLIR would be a second copy of MLIR in the process.
target_link_libraries(berth_dialect PRIVATE
  "${mlir_root}/_mlir_libs/libMLIRPythonCAPI.so" "${llvm_root}/lib/libLLVM.so")

berth_stamp(dialect)
install(TARGETS berth_dialect LIBRARY DESTINATION berth/_native)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_berth_ops_gen.py" DESTINATION berth/_native)
