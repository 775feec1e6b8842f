# Flags and third-party libraries for snug's own code. Users of snug::snug get none of the flags.
add_library(snug_options INTERFACE)
target_link_libraries(snug_options INTERFACE fmt::fmt nlohmann_json::nlohmann_json Eigen3::Eigen ZLIB::ZLIB
                      Threads::Threads OpenMP::OpenMP_CXX snug_cuda_libraries)
target_compile_options(snug_options INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
# Inside a project that names no build type, planning would otherwise take ten times as long.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O2>)
endif()
if(SNUG_WERROR)
  target_compile_options(snug_options INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()

# Lets `target` include "snug/<folder>/..." for these folders only, so a wrong-way include does not compile.
function(snug_allow_includes target)
  set(root ${PROJECT_BINARY_DIR}/include/${target})
  file(MAKE_DIRECTORY ${root}/snug)
  foreach(folder ${ARGN})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${root}/snug/${folder} SYMBOLIC)
  endforeach()
  target_include_directories(${target} PRIVATE ${root})
endfunction()

# Compiles the C++ files of each folder as one, as most of a file's time goes to its headers and their templates.
function(snug_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SNUG_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    get_filename_component(folder ${source} DIRECTORY)
    string(MAKE_C_IDENTIFIER "of/${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# The kernels share out their work themselves, so Eigen starts no threads and needs no omp.h.
set(SNUG_KERNEL_FLAGS -O3 -fno-math-errno -fno-trapping-math -DEIGEN_DONT_PARALLELIZE)
if(SNUG_NATIVE)
  list(APPEND SNUG_KERNEL_FLAGS -march=native)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC 12 warns of the lanes that its own AVX-512 intrinsics leave undefined on purpose.
    list(APPEND SNUG_KERNEL_FLAGS -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
endif()

# Makes the object library snug_<folder> from every source under the folder, and snug_<folder>_kernels from its CPU
# kernels. Both become part of snug_library.
function(snug_add_layer folder)
  cmake_parse_arguments(layer PUBLIC_API_ONLY "" USES ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.cpp ${folder}/*.cu)
  if(NOT SNUG_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "/cuda/|_(cuda|cudnn)\\.cpp$|\\.cu$")
  endif()
  # The loops over every pixel of a batch must keep ahead of a GPU, so they count as kernels too.
  set(kernel_files "/cpu/|_cpu\\.cpp$|^train/data/(canvas|layout|resize|synthetic)")
  set(kernels ${sources})
  list(FILTER kernels INCLUDE REGEX ${kernel_files})
  list(FILTER sources EXCLUDE REGEX ${kernel_files})

  set(targets snug_${folder})
  add_library(snug_${folder} OBJECT ${sources})
  if(kernels)
    list(APPEND targets snug_${folder}_kernels)
    add_library(snug_${folder}_kernels OBJECT ${kernels})
    target_compile_options(snug_${folder}_kernels PRIVATE ${SNUG_KERNEL_FLAGS})
  endif()
  foreach(target ${targets})
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_link_libraries(${target} PRIVATE snug_options)
    if(layer_PUBLIC_API_ONLY)
      target_link_libraries(${target} PRIVATE snug_public_headers)
    else()
      snug_allow_includes(${target} ${folder} ${layer_USES})
    endif()
    snug_unite(${target})
    target_link_libraries(snug_library PRIVATE $<BUILD_INTERFACE:${target}>)
  endforeach()
endfunction()
