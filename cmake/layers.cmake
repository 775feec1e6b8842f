# Flags and third-party libraries for snug's own code. Users of snug::snug get none of the flags.
add_library(snug_options INTERFACE)
target_link_libraries(snug_options INTERFACE fmt::fmt nlohmann_json::nlohmann_json Eigen3::Eigen ZLIB::ZLIB
                      Threads::Threads OpenMP::OpenMP_CXX snug_cuda_libraries)
target_compile_options(snug_options INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
# Inside a project that names no build type, planning would otherwise take ten times as long.
target_compile_options(snug_options INTERFACE $<$<AND:$<CONFIG:>,$<COMPILE_LANGUAGE:CXX>>:-O2>)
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

# Makes the object library snug_<folder> from every source under the folder.
function(snug_add_layer folder)
  cmake_parse_arguments(layer PUBLIC_API_ONLY "" USES ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.cpp ${folder}/*.cu)
  if(NOT SNUG_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "/cuda/|_(cuda|cudnn)\\.cpp$|\\.cu$")
  endif()
  list(FILTER sources EXCLUDE REGEX "/hopper/")
  add_library(snug_${folder} OBJECT ${sources})
  set_target_properties(snug_${folder} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(snug_${folder} PRIVATE snug_options)
  if(layer_PUBLIC_API_ONLY)
    target_link_libraries(snug_${folder} PRIVATE snug_public_headers)
  else()
    snug_allow_includes(snug_${folder} ${folder} ${layer_USES})
  endif()

  set(kernel_flags -O3 -fno-math-errno -fno-trapping-math)
  if(SNUG_NATIVE)
    list(APPEND kernel_flags -march=native)
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
      # GCC 12 warns of the lanes that its own AVX-512 intrinsics leave undefined on purpose.
      list(APPEND kernel_flags -Wno-maybe-uninitialized -Wno-uninitialized)
    endif()
  endif()
  # The loops over every pixel of a batch must keep ahead of a GPU, so they count as kernels too.
  list(FILTER sources INCLUDE REGEX "/cpu/|_cpu\\.cpp$|^train/data/(canvas|layout|resize|synthetic)")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${kernel_flags}")
endfunction()

# Adds ops/attention/hopper to `library`. Its kernels use instructions that only Hopper has, so they are built for no other.
function(snug_add_hopper_kernels library)
  file(GLOB sources CONFIGURE_DEPENDS ops/attention/hopper/*.cu)
  add_library(snug_hopper OBJECT ${sources})
  set_target_properties(snug_hopper PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_ARCHITECTURES OFF)
  target_compile_options(snug_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(snug_hopper PRIVATE snug_options)
  snug_allow_includes(snug_hopper ops runtime)
  target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:snug_hopper>)
endfunction()
