# The package is the files in snug/, one module that wraps the library, and the command. The build tree's python/ folder
# is importable as it is, and a wheel installs the component "python".
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND AND SKBUILD)
  message(FATAL_ERROR "snug: the package needs Python's headers (python3-dev) and nanobind")
elseif(NOT nanobind_FOUND)
  message(STATUS "snug: building without the Python package (it needs python3-dev, and nanobind in Python_EXECUTABLE)")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/snug)
nanobind_add_module(snug_python NB_SUPPRESS_WARNINGS binding.cpp)
target_link_libraries(snug_python PRIVATE snug::snug)
# The module's own copy of the CUDA runtime must not stand in for PyTorch's, nor the other way round.
target_link_options(snug_python PRIVATE LINKER:--exclude-libs,ALL)
add_dependencies(snug_python snug_cli)
set_target_properties(snug_python PROPERTIES OUTPUT_NAME _snug LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/snug ${package}/bin/snug SYMBOLIC)
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/snug snug/*.py snug/*.pyi snug/py.typed)
foreach(part ${parts} _command)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/snug/${part} ${package}/${part} SYMBOLIC)
endforeach()

if(SKBUILD)
  # The command runs without PyTorch, but may use the libraries that PyTorch's wheels brought.
  set(wheels cudnn cu${CUDAToolkit_VERSION_MAJOR} cublas cuda_nvrtc nccl)
  list(TRANSFORM wheels REPLACE "(.+)" "$ORIGIN/../../nvidia/\\1/lib")
  set_target_properties(snug_cli PROPERTIES INSTALL_RPATH "${wheels}")
  set_target_properties(snug_cli snug_python PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS snug_python LIBRARY DESTINATION snug COMPONENT python)
  install(TARGETS snug_cli RUNTIME DESTINATION snug/bin COMPONENT python)
endif()
